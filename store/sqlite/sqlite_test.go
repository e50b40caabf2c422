package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
	"github.com/deeplinq/deeplinq/store/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store {
		t.Parallel()
		return openAt(t, tempPath(t))
	})
}

func commit(ctx context.Context, s store.Store, tx *store.Tx) error {
	results, err := s.Commit(ctx, []*store.Tx{tx})
	if err != nil {
		return err
	}
	return results[0]
}

func putTx(id string) *store.Tx { return &store.Tx{Writes: []store.Write{{Kind: "k", ID: id}}} }

// rawSQL runs a statement on a connection of its own, which stays open until the test ends.
func rawSQL(t *testing.T, path, statement string) *sql.DB {
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(10000)")
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = db.Exec(statement)
	require.NoError(t, err)
	return db
}

func TestAnyPathAndPrivateFiles(t *testing.T) {
	for _, name := range []string{"a b.db", "a?mode=ro", "a#b", "100%", "%41", "file:é"} {
		path := filepath.Join(t.TempDir(), name, name)
		for _, id := range []string{"in a new file", "after the files were opened up"} {
			s := openAt(t, path)
			assert.Equal(t, "sqlite", s.String())
			require.NoError(t, commit(t.Context(), s, putTx(id)))
			for _, file := range []string{path, path + "-wal", path + "-shm"} {
				info, err := os.Stat(file)
				require.NoError(t, err)
				assert.Equal(t, os.FileMode(0o600), info.Mode().Perm(), file)
				require.NoError(t, os.Chmod(file, 0o644))
			}
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	newer, text := tempPath(t), tempPath(t)
	require.NoError(t, openAt(t, newer).Close())
	rawSQL(t, newer, `UPDATE deeplinq_format SET version = version + 1`)
	require.NoError(t, os.WriteFile(text, []byte("These are my notes, and not a database."), 0o600))
	for path, want := range map[string]string{
		newer: "use a newer release", text: "not a database", t.TempDir(): "not a regular file", "": "must name a file", ":memory:": "must name a file",
	} {
		_, err := sqlite.Open(t.Context(), path)
		assert.ErrorContains(t, err, want)
	}
}

func TestMalformedInput(t *testing.T) {
	s, w, sp := openAt(t, tempPath(t)), store.Write{Kind: "k", ID: "a"}, store.Spend{Key: "c", Limit: 1}
	results, err := s.Commit(t.Context(), []*store.Tx{
		nil, {Writes: []store.Write{w, w}}, {Spends: []store.Spend{sp, sp}}, {Writes: []store.Write{{Op: 9}}}, putTx("a"),
	})
	require.NoError(t, err)
	for i, want := range []string{"nil", "twice", "twice", "unknown operation"} {
		assert.ErrorContains(t, results[i], want)
	}
	assert.NoError(t, results[4])
	_, _, err = s.List(t.Context(), store.Query{Kind: "k", Offset: -1})
	assert.ErrorContains(t, err, "negative")
	_, _, err = s.Changes(t.Context(), 5)
	assert.ErrorIs(t, err, store.ErrFeedGap, "a position from before a restore")
}

// TestSharedFile has three processes, with two stores each, create and use one file at once.
// Together they fill several blocks, which they race to index.
func TestSharedFile(t *testing.T) {
	t.Parallel()
	const pathVar, commits, batch = "SQLITE_TEST_SHARED_FILE", 20, 150
	var g errgroup.Group
	path, child := os.LookupEnv(pathVar)
	if !child {
		path = tempPath(t)
		for range 2 {
			g.Go(func() error {
				cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSharedFile$")
				cmd.Env = append(os.Environ(), pathVar+"="+path)
				if out, err := cmd.CombinedOutput(); err != nil {
					return fmt.Errorf("%w: %s", err, out)
				}
				return nil
			})
		}
	}
	for range 2 {
		g.Go(func() error {
			s, err := sqlite.Open(t.Context(), path)
			if err != nil {
				return err
			}
			defer s.Close()
			for i := range commits {
				tx := &store.Tx{Spends: []store.Spend{{Key: "c", Limit: 1000}}}
				for range batch {
					tx.Events = append(tx.Events, store.Event{Org: "o", Agent: fmt.Sprint(i)})
				}
				if err := commit(t.Context(), s, tx); err != nil {
					return err
				}
			}
			return s.Sweep(t.Context(), time.Now())
		})
	}
	require.NoError(t, g.Wait())
	if child {
		return
	}
	s := openAt(t, path)
	counters, err := s.Counters(t.Context(), time.Now(), []string{"c"})
	require.NoError(t, err)
	assert.EqualValues(t, 6*commits, counters[0].Used)
	sum, err := s.Summarize(t.Context(), store.EventFilter{Org: "o"})
	require.NoError(t, err)
	require.Len(t, sum.ByAgent, commits)
	for agent, n := range sum.ByAgent {
		assert.Equal(t, 6*batch, n, agent)
	}
}

func TestWaitingForTheLock(t *testing.T) {
	path := tempPath(t)
	require.NoError(t, openAt(t, path).Close())
	other := rawSQL(t, path, `BEGIN IMMEDIATE`)

	s := openAt(t, path) // Neither opening nor reading needs the lock.
	_, err := s.Get(t.Context(), "k", "a")
	require.ErrorIs(t, err, store.ErrNotFound)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, commit(ctx, s, putTx("a")), context.DeadlineExceeded)

	_, err = other.Exec(`ROLLBACK`)
	require.NoError(t, err)
	require.NoError(t, commit(t.Context(), s, putTx("a")))
}

// TestFailedIndexing checks that a block which could not be stored leaves no trace, on disk or
// in the indexer's memory.
func TestFailedIndexing(t *testing.T) {
	t.Parallel()
	path, tx := tempPath(t), &store.Tx{}
	s := openAt(t, path)
	db := rawSQL(t, path, `CREATE TRIGGER fail BEFORE INSERT ON blocks BEGIN SELECT RAISE(ABORT, 'no room'); END`)
	for i := range 9000 {
		tx.Events = append(tx.Events, store.Event{Org: "o", Agent: fmt.Sprint(i % 2)})
	}
	require.NoError(t, commit(t.Context(), s, tx))
	check := func() {
		sum, err := s.Summarize(t.Context(), store.EventFilter{Org: "o"})
		require.NoError(t, err)
		assert.Equal(t, map[string]int{"0": 4500, "1": 4500}, sum.ByAgent)
	}
	require.ErrorContains(t, s.Sweep(t.Context(), time.Now()), "no room")
	check()
	_, err := db.Exec(`DROP TRIGGER fail`)
	require.NoError(t, err)
	require.NoError(t, s.Sweep(t.Context(), time.Now()))
	check()
}
