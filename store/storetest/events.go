package storetest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
)

func eventTx(events ...store.Event) *store.Tx { return &store.Tx{Events: events} }

func settling(e store.Event) store.Event {
	e.Settles = true
	return e
}

func testPendingEvents(t fixture) {
	event := func(id, data string, until time.Duration) store.Event {
		e := store.Event{ID: id, Org: "o", Time: at(0), Data: []byte(data)}
		if until != 0 {
			e.PendingUntil = at(until)
		}
		return e
	}
	f := store.EventFilter{Org: "o"}
	a, b, c, plain := event("a", "start", time.Minute), event("b", "start", time.Minute), event("c", "start", time.Hour), event("d", "done", 0)
	t.mustCommit(eventTx(a, b), eventTx(c), eventTx(plain))
	t.wantEvents(f, 0, 9, 4, c, b, a, plain)

	doneA, alone := event("a", "done", 0), event("never pending", "done", 0)
	t.mustCommit(eventTx(settling(doneA), settling(alone)))
	refused := &store.Tx{Writes: []store.Write{put("missing", 1, "")}, Events: []store.Event{settling(event("b", "done", 0))}}
	require.Error(t, t.commit(refused)[0])
	t.sweep(at(time.Minute - time.Microsecond))
	t.wantEvents(f, 0, 9, 5, c, b, alone, doneA, plain)

	t.sweep(at(time.Minute))
	t.sweep(at(time.Minute))
	t.wantEvents(f, 0, 9, 5, c, event("b", "start", 0), alone, doneA, plain)
}

func testEventTimes(t fixture) {
	e := store.Event{ID: "e", Org: "o", Time: at(1500 * time.Nanosecond).In(time.FixedZone("east", 3600))}
	t.mustCommit(eventTx(e))
	e.Time = at(time.Microsecond)
	t.wantEvents(store.EventFilter{Org: "o", From: e.Time, To: e.Time}, 0, 1, 1, e)
	t.wantEvents(store.EventFilter{Org: "o", To: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}, 0, 1, 1, e)
	t.wantEvents(store.EventFilter{Org: "o", From: at(2 * time.Microsecond)}, 0, 1, 0)
	t.wantEvents(store.EventFilter{Org: "o", To: at(0)}, 0, 1, 0)
	t.wantEvents(store.EventFilter{}, 0, 1, 0)
}

// A model is the audit log as two plain lists, oldest first.
type model struct{ pending, log []store.Event }

func (m *model) add(e store.Event) {
	if e.Settles {
		m.pending = slices.DeleteFunc(m.pending, func(p store.Event) bool { return p.ID == e.ID })
		e.Settles = false
	}
	if e.PendingUntil.IsZero() {
		m.log = append(m.log, e)
	} else {
		m.pending = append(m.pending, e)
	}
}

func (m *model) sweep(now time.Time) {
	for _, e := range slices.Clone(m.pending) {
		if !e.PendingUntil.After(now) {
			e.PendingUntil = time.Time{}
			m.add(settling(e))
		}
	}
}

func (m *model) query(f store.EventFilter) (events []store.Event, sum store.Summary) {
	is := func(want, got string) bool { return want == "" || want == got }
	sum = store.Summary{ByType: map[string]int{}, ByTool: map[string]int{}, ByAgent: map[string]int{}}
	for _, part := range [][]store.Event{m.pending, m.log} {
		for i := range part {
			e := &part[len(part)-1-i]
			if e.Org == f.Org && is(f.Type, e.Type) && is(f.Agent, e.Agent) && is(f.User, e.User) && is(f.Tool, e.Tool) &&
				is(f.Delegation, e.Delegation) && is(f.ID, e.ID) && !e.Time.Before(f.From) && (f.To.IsZero() || !e.Time.After(f.To)) {
				events = append(events, *e)
				sum.Total++
				sum.ByType[e.Type]++
				sum.ByTool[e.Tool]++
				sum.ByAgent[e.Agent]++
			}
		}
	}
	delete(sum.ByTool, "")
	delete(sum.ByAgent, "")
	return events, sum
}

// randomEvent mixes values that are common, rare and empty, with times slightly out of order.
func randomEvent(rng *rand.Rand, n int) store.Event {
	value := func(rare int) string {
		if i := rng.IntN(10); i < 7 {
			return [...]string{"", "a", "a", "a", "a", "b\x00", "\xff"}[i]
		}
		return fmt.Sprint(rng.IntN(rare))
	}
	return store.Event{
		ID: fmt.Sprint(n), Time: at(time.Duration(n+rng.IntN(200)) * time.Millisecond), Data: fmt.Append(nil, "data ", n),
		Org: value(2), Type: "t" + value(3), Agent: value(2000), User: value(50), Tool: value(300), Delegation: value(5000),
	}
}

// randomFilter returns a filter that e matches.
func randomFilter(rng *rand.Rand, e store.Event) store.EventFilter {
	maybe := func(v string) string { return [...]string{v, "", "", ""}[rng.IntN(4)] }
	f := store.EventFilter{Org: e.Org, Type: maybe(e.Type), Agent: maybe(e.Agent), User: maybe(e.User), Tool: maybe(e.Tool), Delegation: maybe(e.Delegation)}
	switch span := time.Duration(rng.IntN(12_000)) * time.Millisecond; rng.IntN(6) {
	case 0:
		f.From = e.Time
	case 1:
		f.To = e.Time
	case 2:
		f.From, f.To = e.Time.Add(-span), e.Time.Add(span)
	case 3:
		f.ID, f.From, f.To = e.ID, e.Time.Add(-time.Second), e.Time
	}
	return f
}

// testEventsAgainstModel commits enough events that a store which indexes in batches has
// several, with pending events that are settled or swept long after they began.
func testEventsAgainstModel(t fixture) {
	rng := rand.New(rand.NewPCG(7, 11))
	var m model
	for round, n := 1, 0; round <= 4; round++ {
		for n < round*6500 {
			txs := make([]*store.Tx, 1+rng.IntN(300))
			for i := range txs {
				n++
				e := randomEvent(rng, n)
				switch dice := rng.IntN(100); {
				case dice < 4:
					e.PendingUntil = e.Time.Add(time.Duration(rng.IntN(20)) * time.Second)
				case dice < 6 && len(m.pending) > 0:
					e.ID, e.Settles = m.pending[rng.IntN(len(m.pending))].ID, true
				}
				m.add(e)
				txs[i] = eventTx(e)
			}
			t.mustCommit(txs...)
		}
		for i := range 12 {
			if i == 3 {
				now := at(time.Duration(n) * time.Millisecond)
				t.sweep(now)
				m.sweep(now)
			}
			f := randomFilter(rng, m.log[rng.IntN(len(m.log))])
			if i%4 == 0 {
				f = store.EventFilter{Org: "a"}
			}
			t.compare(rng, &m, f)
		}
	}
	all, _ := m.query(store.EventFilter{Org: "0"})
	t.wantEvents(store.EventFilter{Org: "0"}, 0, len(all)+1, len(all), all...)
	t.wantEvents(store.EventFilter{Org: "0"}, len(all), 1, len(all))
	t.wantEvents(store.EventFilter{Org: "0", Agent: "nobody"}, 0, 1, 0)
}

func (t fixture) compare(rng *rand.Rand, m *model, f store.EventFilter) {
	want, wantSum := m.query(f)
	offset, limit := rng.IntN(len(want)), 1+rng.IntN(100)
	t.wantEvents(f, offset, limit, len(want), want[offset:min(offset+limit, len(want))]...)
	sum, err := t.s.Summarize(t.Context(), f)
	require.NoError(t, err)
	require.Equal(t, wantSum, sum, "%+v", f)
}
