package audit_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
)

var (
	ann   = authz.Actor{Org: "acme", User: "ann@acme.com", Role: authz.Member}
	bob   = authz.Actor{Org: "acme", User: "bob@acme.com", Role: authz.Member}
	admin = authz.Actor{Org: "acme", User: "root@acme.com", Role: authz.Admin}
)

// A disk is a store that counts its commits, and can be slow or full.
type disk struct {
	store.Store
	commits atomic.Int32
	delay   time.Duration
	full    atomic.Bool
}

func (d *disk) Commit(ctx context.Context, txs []*store.Tx) ([]error, error) {
	d.commits.Add(1)
	time.Sleep(d.delay)
	if d.full.Load() {
		return nil, errors.New("the disk is full")
	}
	return d.Store.Commit(ctx, txs)
}

func openLog(t *testing.T, delay time.Duration) (*audit.Log, *disk) {
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "test.db"))
	require.NoError(t, err)
	d := &disk{Store: s, delay: delay}
	db, err := store.NewDB(t.Context(), store.DBConfig{Store: d})
	require.NoError(t, err)
	log := audit.New(db)
	t.Cleanup(func() {
		log.Close()
		db.Close()
		assert.NoError(t, s.Close())
	})
	return log, d
}

func record(ctx context.Context, log *audit.Log, by authz.Actor, spends ...store.Spend) error {
	return log.Change(ctx, by, func(tx *store.Txn) (audit.Change, error) {
		tx.Spend(spends...)
		return audit.Change{Type: "thing_changed", Summary: "not UTF-8: \xff"}, nil
	})
}

func visible(t *testing.T, log *audit.Log, by authz.Actor, q audit.Query) []audit.Event {
	events, total, err := log.Events(t.Context(), by, q)
	require.NoError(t, err)
	summary, err := log.Summary(t.Context(), by, q)
	require.NoError(t, err)
	require.Equal(t, []int{len(events), len(events)}, []int{total, summary.Total})
	return events
}

func TestCallersShareCommitsAndFailAlone(t *testing.T) {
	log, d := openLog(t, 50*time.Millisecond)
	results := make([]error, 60)
	var callers sync.WaitGroup
	for i := range results {
		callers.Go(func() {
			results[i] = record(t.Context(), log, authz.Actor{Org: "acme", User: fmt.Sprint(i)}, store.Spend{Key: "shared", Limit: 25, Now: time.Now()})
		})
	}
	callers.Wait()
	assert.Less(t, int(d.commits.Load()), len(results)/2)
	assert.Len(t, visible(t, log, admin, audit.Query{}), 25)
	for i, err := range results {
		_, limited := errors.AsType[*store.LimitError](err)
		assert.Equal(t, err != nil, limited, err)
		assert.Equal(t, limited, len(visible(t, log, admin, audit.Query{User: fmt.Sprint(i)})) == 0)
	}
}

func TestInvariant5TheLogIsNotReadyUntilACommitSucceeds(t *testing.T) {
	log, d := openLog(t, 0)
	d.full.Store(true)
	require.ErrorContains(t, record(t.Context(), log, ann), "full")
	require.Error(t, log.Ready(t.Context()))
	d.full.Store(false)
	require.NoError(t, log.Ready(t.Context()))

	gone, leave := context.WithCancel(t.Context())
	leave()
	require.NoError(t, record(gone, log, ann), "a caller who has left still gets a record")
	log.Close()
	require.Error(t, record(t.Context(), log, ann))
	assert.Len(t, visible(t, log, ann, audit.Query{}), 1)
}

func TestInvariant7WhoMayReadWhichEvents(t *testing.T) {
	log, _ := openLog(t, 0)
	outsider := authz.Actor{Org: "other", User: ann.User, Role: authz.Admin}
	nobody := authz.Actor{Org: "acme", Role: authz.Member}
	for _, by := range []authz.Actor{ann, bob, {Org: "acme", Role: authz.Operator}} {
		require.NoError(t, record(t.Context(), log, by))
	}
	for _, c := range []struct {
		by   authz.Actor
		q    audit.Query
		want int
	}{
		{admin, audit.Query{}, 3}, {admin, audit.Query{User: "Bob@Acme.com"}, 1}, {admin, audit.Query{Org: "other"}, 0},
		{ann, audit.Query{}, 1}, {ann, audit.Query{User: bob.User}, 0}, {nobody, audit.Query{}, 0},
		{outsider, audit.Query{}, 0}, {outsider, audit.Query{Org: "acme"}, 0},
	} {
		assert.Len(t, visible(t, log, c.by, c.q), c.want, "%+v", c)
	}
	id := visible(t, log, ann, audit.Query{})[0].ID
	for by, want := range map[authz.Actor]error{ann: nil, admin: nil, bob: authz.ErrNotFound, nobody: authz.ErrNotFound, outsider: authz.ErrNotFound} {
		_, err := log.Event(t.Context(), by, id)
		assert.ErrorIs(t, err, want, by)
	}
}
