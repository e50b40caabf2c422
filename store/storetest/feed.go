package storetest

import (
	"errors"
	"strconv"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
)

func testFeed(t fixture) {
	t.mustCommit(&store.Tx{Writes: []store.Write{put("a", 0, "1")}, Spends: spend("c", 1, 0, 0), Events: []store.Event{{ID: "e", Time: at(0)}}})
	topics, next := t.changes(store.FeedEnd)
	assert.Empty(t, topics)
	assert.Zero(t, next, "only topics enter the feed")

	t.mustCommit(&store.Tx{Topics: []string{"b", "a"}}, &store.Tx{Topics: []string{"c"}})
	topics, middle := t.changes(0)
	assert.Equal(t, []string{"b", "a", "c"}, topics)
	t.mustCommit(&store.Tx{Topics: []string{"a"}})
	topics, end := t.changes(middle)
	assert.Equal(t, []string{"a"}, topics)
	t.sweep(at(0))
	for _, after := range []int64{end, store.FeedEnd} {
		topics, next = t.changes(after)
		assert.Empty(t, topics)
		assert.Equal(t, end, next)
	}
}

// testFeedGap lets a store choose how much it keeps, but not skip anything in silence.
func testFeedGap(t fixture) {
	all := make([]string, 10_050)
	for i := range all {
		all[i] = strconv.Itoa(i)
	}
	t.mustCommit(&store.Tx{Topics: all})
	_, end := t.changes(store.FeedEnd)
	for range 2 {
		topics, next, err := t.s.Changes(t.Context(), 0)
		assert.Equal(t, end, next)
		if !errors.Is(err, store.ErrFeedGap) {
			require.NoError(t, err)
			assert.Equal(t, all, topics)
		}
		t.sweep(at(0))
	}
	t.mustCommit(&store.Tx{Topics: []string{"after"}})
	topics, _ := t.changes(end)
	assert.Equal(t, []string{"after"}, topics)
}
