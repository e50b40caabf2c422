package storetest

import (
	"fmt"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
)

// spend spends at the given time, opening a window of the given length, or an endless one for 0.
func spend(key string, limit int64, now, window time.Duration) []store.Spend {
	sp := store.Spend{Key: key, Limit: limit, Now: at(now)}
	if window != 0 {
		sp.ExpiresAt = at(now + window)
	}
	return []store.Spend{sp}
}

func testCounterWindows(t fixture) {
	tx := func(limit int64, now time.Duration) *store.Tx {
		return &store.Tx{Spends: spend("c", limit, now, time.Minute)}
	}
	var full *store.LimitError
	require.ErrorAs(t, t.commit(tx(0, 0))[0], &full)
	t.wantCounter(at(0), "c", 0, time.Time{})

	t.mustCommit(tx(2, 0), tx(2, time.Second))
	require.ErrorAs(t, t.commit(tx(2, time.Minute-time.Microsecond))[0], &full)
	assert.Equal(t, "c", full.Key)
	assert.Equal(t, at(time.Minute), full.ExpiresAt.UTC())
	t.wantCounter(at(time.Second), "c", 2, at(time.Minute))
	t.wantCounter(at(time.Minute), "c", 0, time.Time{})

	// The limit belongs to the spend, and a window can end in the middle of a group.
	t.mustCommit(tx(3, time.Second), tx(1, time.Minute))
	t.wantCounter(at(time.Minute), "c", 1, at(2*time.Minute))
}

func testCounterSweep(t fixture) {
	spends := append(spend("endless", 1, 0, 0), spend("open", 1, 0, time.Hour)...)
	for i := range 300 {
		spends = append(spends, spend(fmt.Sprint(i), 1, 0, time.Minute)...)
	}
	t.mustCommit(&store.Tx{Spends: spends})
	t.sweep(at(time.Minute))
	t.wantCounter(at(1000*time.Hour), "endless", 1, time.Time{})
	t.wantCounter(at(0), "open", 1, at(time.Hour))
	// Asking about the past tells a removed counter from one that has merely ended.
	t.wantCounter(at(0), "0", 0, time.Time{})
	t.wantCounter(at(0), "99", 0, time.Time{})
}
