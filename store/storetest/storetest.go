// Package storetest checks that an implementation of [store.Store] keeps its contract.
package storetest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
)

// Run runs the conformance suite. Each call of open must return a new, empty store, which the
// suite closes. Run it with the race detector too.
func Run(t *testing.T, open func(t *testing.T) store.Store) {
	for _, tc := range []struct {
		name string
		run  func(fixture)
	}{
		{"Versions", testVersions},
		{"UniqueKeys", testUniqueKeys},
		{"List", testList},
		{"AnyBytes", testAnyBytes},
		{"RecordExpiry", testRecordExpiry},
		{"EachTxFailsAlone", testEachTxFailsAlone},
		{"CounterWindows", testCounterWindows},
		{"CounterSweep", testCounterSweep},
		{"Feed", testFeed},
		{"FeedGap", testFeedGap},
		{"PendingEvents", testPendingEvents},
		{"EventTimes", testEventTimes},
		{"EventsAgainstModel", testEventsAgainstModel},
		{"RacingSpends", testRacingSpends},
		{"RacingWrites", testRacingWrites},
		{"RacingSettleAndSweep", testRacingSettleAndSweep},
		{"Cancel", testCancel},
		{"Close", testClose},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := open(t)
			t.Cleanup(func() { _ = s.Close() }) // One test has closed it already.
			tc.run(fixture{t, s})
		})
	}
}

// A fixture is a test with its store. Its methods fail the test on an unexpected error.
type fixture struct {
	*testing.T
	s store.Store
}

// at returns a time that is d after the suite's origin.
func at(d time.Duration) time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(d) }

func put(id string, ifVersion int64, data string) store.Write {
	return store.Write{Kind: "k", ID: id, IfVersion: ifVersion, Data: []byte(data)}
}

func remove(id string, ifVersion int64) store.Write {
	return store.Write{Op: store.OpDelete, Kind: "k", ID: id, IfVersion: ifVersion}
}

func (t fixture) commit(txs ...*store.Tx) []error {
	t.Helper()
	results, err := t.s.Commit(t.Context(), txs)
	require.NoError(t, err)
	require.Len(t, results, len(txs))
	return results
}

func (t fixture) mustCommit(txs ...*store.Tx) {
	t.Helper()
	for _, err := range t.commit(txs...) {
		require.NoError(t, err)
	}
}

func (t fixture) write(writes ...store.Write) error {
	t.Helper()
	return t.commit(&store.Tx{Writes: writes})[0]
}

func (t fixture) sweep(now time.Time) {
	t.Helper()
	require.NoError(t, t.s.Sweep(t.Context(), now))
}

func (t fixture) wantRecord(id string, version int64, data string) {
	t.Helper()
	r, err := t.s.Get(t.Context(), "k", id)
	require.NoError(t, err)
	assert.Equal(t, store.Record{Kind: "k", ID: id, Version: version, Data: []byte(data)}, r)
}

func (t fixture) wantList(q store.Query, total int, ids ...string) {
	t.Helper()
	q.Kind = "k"
	records, n, err := t.s.List(t.Context(), q)
	require.NoError(t, err)
	var got []string
	for _, r := range records {
		got = append(got, r.ID)
	}
	assert.Equal(t, ids, got)
	assert.Equal(t, total, n)
}

func (t fixture) wantCounter(now time.Time, key string, used int64, expires time.Time) {
	t.Helper()
	counters, err := t.s.Counters(t.Context(), now, []string{"never spent", key})
	require.NoError(t, err)
	require.Len(t, counters, 2)
	assert.Zero(t, counters[0])
	assert.Equal(t, used, counters[1].Used)
	assert.Equal(t, expires, counters[1].ExpiresAt.UTC())
}

func (t fixture) changes(after int64) ([]string, int64) {
	t.Helper()
	topics, next, err := t.s.Changes(t.Context(), after)
	require.NoError(t, err)
	return topics, next
}

// wantEvents compares a page, taking no note of time zones or of nil against empty.
func (t fixture) wantEvents(f store.EventFilter, offset, limit, total int, want ...store.Event) {
	t.Helper()
	got, n, err := t.s.Events(t.Context(), f, offset, limit)
	require.NoError(t, err)
	require.Equal(t, total, n, "total of %+v", f)
	require.Len(t, got, len(want), "%+v from %d", f, offset)
	for i, e := range got {
		e.Time, e.PendingUntil, e.Data = e.Time.UTC(), e.PendingUntil.UTC(), append([]byte(nil), e.Data...)
		require.Equal(t, want[i], e, "%+v at %d", f, offset+i)
	}
}

// callAll calls every method but Close, and returns the errors by method.
func callAll(ctx context.Context, s store.Store) map[string]error {
	errs := map[string]error{"Sweep": s.Sweep(ctx, at(0))}
	_, errs["Get"] = s.Get(ctx, "k", "a")
	_, _, errs["List"] = s.List(ctx, store.Query{Kind: "k"})
	_, errs["Commit"] = s.Commit(ctx, []*store.Tx{{Topics: []string{"t"}}})
	_, _, errs["Changes"] = s.Changes(ctx, 0)
	_, errs["Counters"] = s.Counters(ctx, at(0), []string{"c"})
	_, _, errs["Events"] = s.Events(ctx, store.EventFilter{Org: "o"}, 0, 1)
	_, errs["Summarize"] = s.Summarize(ctx, store.EventFilter{Org: "o"})
	return errs
}

func testCancel(t fixture) {
	require.NoError(t, t.write(put("a", 0, "1")))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for method, err := range callAll(ctx, t.s) {
		assert.ErrorIs(t, err, context.Canceled, method)
	}
	// Wherever a commit is cut short, it is all or nothing and the next one works.
	for i := range 50 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*20*time.Microsecond)
		_, _ = t.s.Commit(ctx, []*store.Tx{{Writes: []store.Write{put("a", store.AnyVersion, "1")}, Spends: spend("c", 100, 0, 0)}})
		cancel()
		t.mustCommit(&store.Tx{Topics: []string{"t"}})
	}
	r, err := t.s.Get(t.Context(), "k", "a")
	require.NoError(t, err)
	t.wantCounter(at(0), "c", r.Version-1, time.Time{})
}

func testClose(t fixture) {
	require.NoError(t, t.write(put("a", 0, "1")))
	for method, err := range callAll(t.Context(), t.s) {
		require.NoError(t, err, method)
	}
	require.NoError(t, t.s.Close())
	for method, err := range callAll(t.Context(), t.s) {
		assert.Error(t, err, method)
		assert.NotErrorIs(t, err, store.ErrNotFound, method)
	}
}
