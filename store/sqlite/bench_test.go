//go:build unix

package sqlite_test

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
)

var (
	benchEvents  = flag.Int("events", 100_000, "audit events in BenchmarkAudit")
	benchRecords = flag.Int("records", 100_000, "records in BenchmarkList")
)

var benchStart = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// traffic makes events that are a millisecond apart, with agents and tools drawn uniformly.
type traffic struct {
	rng    *rand.Rand
	n      int
	agents [][3]string
	tools  []string
	data   []byte
}

func newTraffic(agents int) *traffic {
	tr := &traffic{rng: rand.New(rand.NewPCG(1, 2)), data: bytes.Repeat([]byte("d"), 400)}
	for i := range agents {
		tr.agents = append(tr.agents, [3]string{fmt.Sprintf("agent-%014d", i), fmt.Sprintf("user%d@example.com", i), fmt.Sprintf("del-%022d", i)})
	}
	for i := range 5000 {
		tr.tools = append(tr.tools, fmt.Sprintf("server.tool_%d", i))
	}
	return tr
}

func (tr *traffic) next() store.Event {
	tr.n++
	who, kind := tr.agents[tr.rng.IntN(len(tr.agents))], "tool_call"
	if tr.rng.IntN(10) == 0 {
		kind = "denied"
	}
	return store.Event{
		ID: fmt.Sprintf("evt-%022d", tr.n), Time: benchStart.Add(time.Duration(tr.n) * time.Millisecond), Org: "org", Type: kind,
		Agent: who[0], User: who[1], Delegation: who[2], Tool: tr.tools[tr.rng.IntN(len(tr.tools))], Data: tr.data,
	}
}

// measure runs fn as the benchmark, and reports the whole process's CPU time for each of the
// units that one fn does. That includes background work, and leaves out waits for the disk.
func measure(b *testing.B, units int, fn func() error) {
	cpu := func() int64 {
		var u syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &u))
		return u.Utime.Nano() + u.Stime.Nano()
	}
	start := cpu()
	for b.Loop() {
		if err := fn(); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(cpu()-start)/float64(b.N*units)/1e3, "cpu-µs/unit")
}

// BenchmarkCommit's unit is one call. A budgeted call commits twice: a pending event with six
// spends, then the event that settles it.
func BenchmarkCommit(b *testing.B) {
	for _, bc := range []struct {
		group, agents int
		budgeted      bool
	}{{1, 1, false}, {8, 1, false}, {32, 1, false}, {32, 100_000, false}, {8, 1, true}, {32, 1, true}} {
		b.Run(fmt.Sprintf("group=%d/agents=%d/budgeted=%t", bc.group, bc.agents, bc.budgeted), func(b *testing.B) {
			s, tr := openAt(b, tempPath(b)), newTraffic(bc.agents)
			var spends []store.Spend
			for i := range 6 {
				spends = append(spends, store.Spend{Key: fmt.Sprint("budget-", i), Limit: 1 << 60, Now: benchStart})
			}
			measure(b, bc.group, func() error {
				var starts, ends []*store.Tx
				for range bc.group {
					e := tr.next()
					if bc.budgeted {
						start := e
						start.PendingUntil, start.Data, e.Settles = e.Time.Add(time.Minute), e.Data[:100], true
						starts = append(starts, &store.Tx{Spends: spends, Events: []store.Event{start}})
					}
					ends = append(ends, &store.Tx{Events: []store.Event{e}})
				}
				if _, err := s.Commit(b.Context(), starts); err != nil {
					return err
				}
				_, err := s.Commit(b.Context(), ends)
				return err
			})
		})
	}
}

func BenchmarkAudit(b *testing.B) {
	for _, agents := range []int{100_000, 1} {
		b.Run(fmt.Sprint("agents=", agents), func(b *testing.B) { benchmarkAudit(b, newTraffic(agents)) })
	}
}

func benchmarkAudit(b *testing.B, tr *traffic) {
	path, ctx := tempPath(b), b.Context()
	s := openAt(b, path)
	var middle store.Event
	for tr.n < *benchEvents {
		tx := &store.Tx{}
		for range 32 {
			tx.Events = append(tx.Events, tr.next())
		}
		if tr.n <= *benchEvents/2 {
			middle = tx.Events[0]
		}
		_, err := s.Commit(ctx, []*store.Tx{tx})
		require.NoError(b, err)
	}
	require.NoError(b, s.Sweep(ctx, benchStart))
	info, err := os.Stat(path)
	require.NoError(b, err)
	b.Logf("%d bytes on disk for each event", info.Size()/int64(tr.n))

	e := middle
	for _, bc := range []struct {
		name string
		f    store.EventFilter
	}{
		{"org", store.EventFilter{}},
		{"type", store.EventFilter{Type: "tool_call"}},
		{"agent", store.EventFilter{Agent: e.Agent}},
		{"tool", store.EventFilter{Tool: e.Tool}},
		{"time", store.EventFilter{From: benchStart.Add(time.Second), To: e.Time}},
		{"all", store.EventFilter{Type: e.Type, Agent: e.Agent, User: e.User, Tool: e.Tool, Delegation: e.Delegation}},
		{"id", store.EventFilter{ID: e.ID, From: e.Time, To: e.Time}},
	} {
		bc.f.Org = "org"
		_, total, err := s.Events(ctx, bc.f, 0, 1)
		require.NoError(b, err)
		b.Run("Events/"+bc.name, func(b *testing.B) {
			measure(b, 1, func() error { _, _, err := s.Events(ctx, bc.f, total/2, 100); return err })
		})
		b.Run("Summarize/"+bc.name, func(b *testing.B) {
			measure(b, 1, func() error { _, err := s.Summarize(ctx, bc.f); return err })
		})
	}
}

func BenchmarkList(b *testing.B) {
	path, ctx := filepath.Join(b.TempDir(), "list.db"), b.Context()
	s := openAt(b, path)
	for n := 0; n < *benchRecords; {
		tx := &store.Tx{}
		for ; len(tx.Writes) < 1000; n++ {
			tx.Writes = append(tx.Writes, store.Write{Kind: "agent", ID: fmt.Sprint(n), Data: make([]byte, 400), Index: []string{"org"}})
		}
		_, err := s.Commit(ctx, []*store.Tx{tx})
		require.NoError(b, err)
	}
	for _, index := range []string{"", "org"} {
		b.Run("LastPage/index="+index, func(b *testing.B) {
			q := store.Query{Kind: "agent", Index: index, Offset: *benchRecords - 100, Limit: 100}
			measure(b, 1, func() error { _, _, err := s.List(ctx, q); return err })
		})
	}
	require.NoError(b, s.Close())
	b.Run("OpenAndClose", func(b *testing.B) {
		measure(b, 1, func() error {
			s, err := sqlite.Open(ctx, path)
			if err != nil {
				return err
			}
			return s.Close()
		})
	})
}
