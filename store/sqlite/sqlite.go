// Package sqlite keeps a [store.Store] in one SQLite file, with no cgo.
//
// A commit is on disk when it returns. Several processes on one machine may share the file; a
// network file system will not do.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/internal/sqlstore"
)

// Store is a [store.Store] in a SQLite file.
type Store struct{ store.Store }

// String returns "sqlite".
func (*Store) String() string { return "sqlite" }

// Open opens the database at path, creating it and its directory if need be. It makes the files
// accessible to their owner alone, and refuses a database that a newer release has written.
func Open(ctx context.Context, path string) (*Store, error) {
	s, err := open(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("sqlite: open %q: %w", path, err)
	}
	return &Store{s}, nil
}

func open(ctx context.Context, path string) (*sqlstore.Store, error) {
	if path == "" || path == ":memory:" {
		return nil, errors.New("the path must name a file")
	}
	path, err := privateFile(path)
	if err != nil {
		return nil, err
	}
	dsn := url.URL{
		Scheme: "file",
		Path:   "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		// There is no busy_timeout, which would ignore contexts: sqlstore waits for locks itself.
		RawQuery: url.Values{"_pragma": {
			"journal_mode(WAL)",
			"synchronous(FULL)",
			"cache_size(-1024)",            // KiB for each connection
			"journal_size_limit(16777216)", // shrinks the WAL after a burst
		}}.Encode(),
	}
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, err
	}
	return sqlstore.Open(ctx, db, sqlstore.Dialect{
		BeginWrite: "BEGIN IMMEDIATE",
		BeginRead:  "BEGIN",
		LoneWrites: true,
		Busy:       busy,
		IntegerKey: "INTEGER PRIMARY KEY",
		Clustered:  "WITHOUT ROWID",
	})
}

func busy(err error) bool {
	e, ok := errors.AsType[*sqlite.Error](err)
	return ok && e.Code()&0xff == sqlite3.SQLITE_BUSY
}

// creating keeps SQLite away from a file while privateFile has it open. It is process-wide
// because closing any descriptor of a file drops all the process's POSIX locks on that file.
var creating sync.Mutex

// privateFile makes sure that the database file exists and is private, and returns its real
// path. SQLite gives new -wal and -shm files the same mode.
func privateFile(path string) (string, error) {
	creating.Lock()
	defer creating.Unlock()
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return "", err
		}
		f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return "", err
		}
		if err := f.Close(); err != nil {
			return "", err
		}
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", err
	}
	for _, name := range []string{path, path + "-wal", path + "-shm"} {
		info, err := os.Stat(name)
		switch {
		case err == nil && !info.Mode().IsRegular():
			err = fmt.Errorf("%s is not a regular file", name)
		case err == nil && info.Mode().Perm()&0o077 != 0:
			err = os.Chmod(name, 0o600)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return path, nil
}
