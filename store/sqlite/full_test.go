//go:build linux

package sqlite_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/store"
)

// TestFullDisk limits the size of this process's files, so it must not run in parallel.
func TestFullDisk(t *testing.T) {
	s := openAt(t, tempPath(t))
	events := []store.Event{{ID: "e", Org: "o", Data: make([]byte, 2<<20)}}
	txs := []*store.Tx{{Events: events}, {Events: events, Spends: []store.Spend{{Key: "c", Limit: 1}}}}

	var usual syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: usual.Max}))
	errs := []error{commit(t.Context(), s, txs[0]), commit(t.Context(), s, txs[1])}
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))

	for i, tx := range txs {
		assert.Error(t, errs[i])
		assert.NoError(t, commit(t.Context(), s, tx))
	}
	sum, err := s.Summarize(t.Context(), store.EventFilter{Org: "o"})
	require.NoError(t, err)
	assert.Equal(t, 2, sum.Total)
}
