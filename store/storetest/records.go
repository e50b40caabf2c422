package storetest

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
)

func conflict(id, unique string) error {
	return &store.ConflictError{Kind: "k", ID: id, Unique: unique}
}

func testVersions(t fixture) {
	check := func(ifVersion int64) store.Write {
		return store.Write{Op: store.OpCheck, Kind: "k", ID: "a", IfVersion: ifVersion, Data: []byte("unused")}
	}
	require.NoError(t, t.write(check(0)))
	require.NoError(t, t.write(remove("a", store.AnyVersion)))
	assert.Equal(t, conflict("a", ""), t.write(put("a", 1, "x")))
	_, err := t.s.Get(t.Context(), "k", "a")
	require.ErrorIs(t, err, store.ErrNotFound)

	require.NoError(t, t.write(put("a", 0, "1")))
	t.wantRecord("a", 1, "1")
	require.NoError(t, t.write(put("a", 1, "2")))
	require.NoError(t, t.write(put("a", store.AnyVersion, "3")))
	for _, w := range []store.Write{put("a", 0, "x"), put("a", 2, "x"), remove("a", 0), remove("a", 4), check(0), check(2)} {
		assert.Equal(t, conflict("a", ""), t.write(w))
	}
	require.NoError(t, t.write(check(3)))
	t.wantRecord("a", 3, "3")
	_, err = t.s.Get(t.Context(), "other", "a")
	require.ErrorIs(t, err, store.ErrNotFound)

	require.NoError(t, t.write(remove("a", 3)))
	require.NoError(t, t.write(put("a", 0, "again")))
	t.wantRecord("a", 1, "again")
}

func holding(id string, keys ...string) store.Write {
	w := put(id, store.AnyVersion, id)
	w.Unique = keys
	return w
}

func testUniqueKeys(t fixture) {
	require.NoError(t, t.write(holding("a", "x", "x"), holding("b", "y")))
	require.NoError(t, t.write(holding("a", "x")), "a record may keep its key")
	assert.Equal(t, conflict("c", "x"), t.write(holding("c", "free", "x")))
	assert.Equal(t, conflict("d", "z"), t.write(holding("c", "z"), holding("d", "z")))
	assert.Equal(t, conflict("c", "x"), t.write(store.Write{Op: store.OpCheck, Kind: "k", ID: "a", IfVersion: 2}, holding("c", "x")))
	require.NoError(t, t.write(store.Write{Kind: "other", ID: "c", Unique: []string{"x"}}), "kinds do not share keys")

	require.NoError(t, t.write(holding("a", "y"), holding("b", "x")), "a swap")
	assert.Equal(t, conflict("a", "x"), t.write(holding("a", "x")))
	require.NoError(t, t.write(holding("a"), remove("b", store.AnyVersion)))
	require.NoError(t, t.write(holding("c", "x", "y", "z", "free")), "keys are released, and refusals hold none")
}

func indexed(id string, keys ...string) store.Write {
	w := put(id, store.AnyVersion, id)
	w.Index = keys
	return w
}

func testList(t fixture) {
	t.wantList(store.Query{}, 0)
	require.NoError(t, t.write(indexed("c", "x", "x"), indexed("a", "y"), store.Write{Kind: "other", ID: "e", Index: []string{"x"}}))
	require.NoError(t, t.write(indexed("d", "x", "y"), indexed("b")))
	t.wantList(store.Query{}, 4, "c", "a", "d", "b")
	t.wantList(store.Query{Limit: 2}, 4, "c", "a")
	t.wantList(store.Query{Offset: 3}, 4, "b")
	t.wantList(store.Query{Offset: 9, Limit: 1}, 4)
	t.wantList(store.Query{Reverse: true, Offset: 1, Limit: 2}, 4, "d", "a")
	t.wantList(store.Query{Index: "x"}, 2, "c", "d")
	t.wantList(store.Query{Index: "y", Reverse: true, Limit: 1}, 2, "d")

	// A rewrite replaces the keys and keeps the place; a record that is created again goes last.
	require.NoError(t, t.write(indexed("c", "y"), remove("a", 1)))
	require.NoError(t, t.write(indexed("a", "x")))
	t.wantList(store.Query{}, 4, "c", "d", "b", "a")
	t.wantList(store.Query{Index: "x"}, 2, "d", "a")
	records, _, err := t.s.List(t.Context(), store.Query{Kind: "k", Index: "y"})
	require.NoError(t, err)
	assert.Equal(t, []store.Record{{Kind: "k", ID: "c", Version: 2, Data: []byte("c")}, {Kind: "k", ID: "d", Version: 1, Data: []byte("d")}}, records)
}

func testAnyBytes(t fixture) {
	odd := []string{"a", "A", "a ", "a\x00", "a\x00b", "\xff\xfe", "%", "_", "'; --", "1", "01", "1.0", "\u00e9", "e\u0301"}
	event := func(s string) store.Event {
		return store.Event{ID: s, Time: at(0), Org: s, Type: s, Agent: s, User: s, Tool: s, Delegation: s, Data: []byte(s)}
	}
	for _, s := range odd {
		w := put(s, 0, s)
		w.Index, w.Unique = []string{s}, []string{s}
		t.mustCommit(&store.Tx{
			Writes: []store.Write{w, {Kind: s, ID: ""}}, Spends: spend(s, 1, 0, 0), Topics: []string{s}, Events: []store.Event{event(s)},
		})
	}
	for _, s := range odd {
		t.wantRecord(s, 1, s)
		t.wantList(store.Query{Index: s}, 1, s)
		t.wantCounter(at(0), s, 1, time.Time{})
		t.wantEvents(store.EventFilter{Org: s, Type: s, Agent: s, User: s, Tool: s, Delegation: s, ID: s}, 0, 9, 1, event(s))
		r, err := t.s.Get(t.Context(), s, "")
		require.NoError(t, err)
		assert.Empty(t, r.Data)
	}
	topics, _ := t.changes(0)
	assert.Equal(t, odd, topics)
}

func testRecordExpiry(t fixture) {
	expiring := func(id string, d time.Duration) store.Write {
		return store.Write{Kind: "k", ID: id, Data: []byte(id), Index: []string{"i"}, Unique: []string{id}, ExpiresAt: at(d)}
	}
	far := put("far", 0, "x")
	far.ExpiresAt = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	writes := []store.Write{expiring("due", 0), expiring("later", time.Microsecond), expiring("renewed", 0), far}
	for i := range 300 {
		writes = append(writes, expiring(fmt.Sprint(i), -time.Hour))
	}
	require.NoError(t, t.write(writes...))
	require.NoError(t, t.write(put("renewed", 1, "x")))
	t.wantRecord("0", 1, "0")
	assert.Equal(t, conflict("new", "due"), t.write(holding("new", "due")))

	t.sweep(at(0))
	t.wantList(store.Query{}, 3, "later", "renewed", "far")
	t.wantList(store.Query{Index: "i"}, 1, "later")
	require.NoError(t, t.write(holding("new", "due")))
	topics, _ := t.changes(0)
	assert.Empty(t, topics)
}

func testEachTxFailsAlone(t fixture) {
	event := func(name string) store.Event { return store.Event{ID: name, Org: "o", Time: at(0)} }
	tx := func(name string, extra store.Write, spends ...store.Spend) *store.Tx {
		return &store.Tx{
			Writes: []store.Write{put(name, 0, name), extra}, Spends: append(spend("all", 9, 0, 0), spends...),
			Events: []store.Event{event(name)}, Topics: []string{name},
		}
	}
	once := spend("once", 1, 0, 0)[0]
	assert.Equal(t, []error{nil, conflict("shared", ""), &store.LimitError{Key: "once"}, nil, nil}, t.commit(
		tx("a", put("shared", 0, "a"), once),
		tx("b", put("shared", 0, "b")),
		tx("c", put("shared", 1, "c"), once, spend("closed", 0, 0, 0)[0]),
		&store.Tx{},
		tx("d", put("shared", 1, "d")),
	))
	t.wantList(store.Query{}, 3, "a", "shared", "d")
	t.wantRecord("shared", 2, "d")
	t.wantCounter(at(0), "all", 2, time.Time{})
	t.wantEvents(store.EventFilter{Org: "o"}, 0, 9, 2, event("d"), event("a"))
	topics, _ := t.changes(0)
	assert.Equal(t, []string{"a", "d"}, topics)
	assert.Empty(t, t.commit())
}
