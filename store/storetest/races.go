package storetest

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
)

const racers, laps = 8, 15

// race calls lap from several goroutines, with numbers from 0 to racers*laps-1.
func (t fixture) race(lap func(n int) error) {
	var wg sync.WaitGroup
	for racer := range racers {
		wg.Go(func() {
			for i := range laps {
				assert.NoError(t, lap(i*racers+racer))
			}
		})
	}
	wg.Wait()
}

// try commits tx and reports whether it was applied. Only a refusal of type E is not an error.
func try[E error](t fixture, tx *store.Tx) (bool, error) {
	results, err := t.s.Commit(t.Context(), []*store.Tx{tx})
	if err != nil {
		return false, err
	}
	if _, refused := errors.AsType[E](results[0]); refused {
		return false, nil
	}
	return results[0] == nil, results[0]
}

func testRacingSpends(t fixture) {
	var admitted atomic.Int64
	t.race(func(n int) error {
		ok, err := try[*store.LimitError](t, &store.Tx{
			Spends: append(spend("parent", 1000, 0, 0), spend("child", 50, 0, 0)...),
			Events: []store.Event{{ID: fmt.Sprint(n), Org: "o", Time: at(0)}},
		})
		if ok {
			admitted.Add(1)
		}
		return err
	})
	assert.EqualValues(t, 50, admitted.Load())
	t.wantCounter(at(0), "parent", 50, time.Time{})
	t.wantCounter(at(0), "child", 50, time.Time{})
	t.wantEvents(store.EventFilter{Org: "o"}, 50, 1, 50)
}

// testRacingWrites has each winner publish the version that it made, which fixes the commit order.
func testRacingWrites(t fixture) {
	require.NoError(t, t.write(put("a", 0, "x")))
	var (
		mu       sync.Mutex
		followed []string
		position int64
		wins     atomic.Int64
	)
	t.race(func(n int) error {
		r, err := t.s.Get(t.Context(), "k", "a")
		if err != nil {
			return err
		}
		topic := strconv.FormatInt(r.Version+1, 10)
		won, err := try[*store.ConflictError](t, &store.Tx{Writes: []store.Write{put("a", r.Version, "x")}, Topics: []string{topic}})
		if err != nil {
			return err
		}
		if _, err := try[*store.ConflictError](t, &store.Tx{Writes: []store.Write{holding(fmt.Sprint(n), fmt.Sprint(n/racers))}}); err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		topics, next, err := t.s.Changes(t.Context(), position)
		followed, position = append(followed, topics...), next
		if won {
			wins.Add(1)
			assert.Contains(t, followed, topic, "a read sees every commit that has returned")
		}
		return err
	})
	t.wantRecord("a", 1+wins.Load(), "x")
	t.wantList(store.Query{Limit: 1}, 1+laps, "a") // One holder for each unique key.
	require.Len(t, followed, int(wins.Load()))
	for i, topic := range followed {
		require.Equal(t, strconv.Itoa(i+2), topic)
	}
}

func testRacingSettleAndSweep(t fixture) {
	t.race(func(n int) error {
		done := store.Event{ID: fmt.Sprint(n), Org: "o", Time: at(0), Type: "done", Settles: true}
		start := store.Event{ID: done.ID, Org: "o", Time: at(0), Type: "start", PendingUntil: at(time.Hour)}
		if n%2 == 0 {
			start.PendingUntil = at(0)
		}
		_, err := t.s.Commit(t.Context(), []*store.Tx{eventTx(start)})
		if err == nil && n%2 == 0 {
			err = t.s.Sweep(t.Context(), at(0))
		} else if err == nil {
			_, err = t.s.Commit(t.Context(), []*store.Tx{eventTx(done)})
		}
		events, _, readErr := t.s.Events(t.Context(), store.EventFilter{Org: "o", ID: done.ID}, 0, 9)
		if assert.Len(t, events, 1) {
			assert.Zero(t, events[0].PendingUntil)
		}
		return errors.Join(err, readErr)
	})
	sum, err := t.s.Summarize(t.Context(), store.EventFilter{Org: "o"})
	require.NoError(t, err)
	assert.Equal(t, map[string]int{"start": racers * laps / 2, "done": racers * laps / 2}, sum.ByType)
}
