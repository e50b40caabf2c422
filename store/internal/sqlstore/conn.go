package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

var errClosed = errors.New("store: closed")

// A pool lends out connections that keep their prepared statements. Each opens on first use.
type pool struct {
	db   *sql.DB
	idle chan *conn
}

func newPool(db *sql.DB, size int) *pool {
	p := &pool{db: db, idle: make(chan *conn, size)}
	for range size {
		p.idle <- &conn{}
	}
	return p
}

// use runs fn with a connection to itself, inside a transaction unless begin is empty.
func (p *pool) use(ctx context.Context, begin string, fn func(*conn) error) (err error) {
	var c *conn
	select {
	case c = <-p.idle:
	case <-ctx.Done():
		return ctx.Err()
	}
	if c == nil {
		return errClosed
	}
	defer func() { p.idle <- c }()
	if c.sql == nil {
		if c.sql, err = p.db.Conn(ctx); err != nil {
			return err
		}
		c.stmts = map[string]*sql.Stmt{}
	}
	c.ctx = ctx
	if begin == "" {
		return fn(c)
	}
	if err = c.exec(begin); err != nil {
		return err
	}
	if err = fn(c); err == nil {
		err = c.exec("COMMIT")
	}
	if err != nil {
		c.ctx = context.Background()
		if c.exec("ROLLBACK") != nil {
			c.discard()
		}
	}
	return err
}

func (p *pool) close() {
	for range cap(p.idle) {
		(<-p.idle).discard()
	}
	close(p.idle)
}

// read runs fn on one snapshot.
func (s *Store) read(ctx context.Context, p *pool, fn func(*conn) error) error {
	return s.retry(ctx, p, s.dialect.BeginRead, fn)
}

// write runs fn in a transaction, as the database's only writer.
func (s *Store) write(ctx context.Context, fn func(*conn) error) error {
	return s.retry(ctx, s.writer, s.dialect.BeginWrite, fn)
}

// lockPatience bounds the wait for a lock that a stuck process holds.
const lockPatience = 30 * time.Second

// retry is p.use, repeated while another process holds the lock. It polls briskly because a
// process under load leaves only short gaps, which a growing back-off would keep missing.
func (s *Store) retry(ctx context.Context, p *pool, begin string, fn func(*conn) error) error {
	for start := time.Now(); ; {
		err := p.use(ctx, begin, fn)
		if err == nil || !s.dialect.Busy(err) {
			return err
		}
		if time.Since(start) > lockPatience {
			return fmt.Errorf("store: another process has held the database's lock for %v: %w", lockPatience, err)
		}
		time.Sleep(rand.N(time.Millisecond)) //nolint:gosec // Jitter needs no secrecy.
	}
}

// A conn is a borrowed connection. It heeds its borrower's context between statements and rows,
// never within one: that would cost a goroutine for each, and leave a commit's outcome unknown.
type conn struct {
	ctx   context.Context
	sql   *sql.Conn
	stmts map[string]*sql.Stmt
}

// discard closes the connection, which ends any transaction. The next borrower opens a new one.
func (c *conn) discard() {
	if c.sql == nil {
		return
	}
	for _, stmt := range c.stmts {
		_ = stmt.Close()
	}
	_ = c.sql.Raw(func(any) error { return driver.ErrBadConn })
	*c = conn{}
}

// prepare returns the query's statement, and turns string arguments into bytes: a text column
// would not hold every byte, nor compare by bytes everywhere.
func (c *conn) prepare(query string, args []any) (stmt *sql.Stmt, err error) {
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	for i, arg := range args {
		if s, ok := arg.(string); ok {
			args[i] = []byte(s)
		}
	}
	if stmt = c.stmts[query]; stmt == nil {
		if stmt, err = c.sql.PrepareContext(context.Background(), query); err != nil {
			return nil, err
		}
		c.stmts[query] = stmt
	}
	return stmt, nil
}

func (c *conn) exec(query string, args ...any) error {
	stmt, err := c.prepare(query, args)
	if err == nil {
		_, err = stmt.ExecContext(context.Background(), args...)
	}
	return err
}

// each scans every row of the query into dest and calls fn, if there is one.
func (c *conn) each(query string, args, dest []any, fn func() error) error {
	stmt, err := c.prepare(query, args)
	if err != nil {
		return err
	}
	rows, err := stmt.QueryContext(context.Background(), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := errors.Join(c.ctx.Err(), rows.Scan(dest...)); err != nil {
			return err
		}
		if fn != nil {
			if err := fn(); err != nil {
				return err
			}
		}
	}
	return rows.Err()
}

// get scans the query's one row into dest. If there is none, it leaves dest alone.
func (c *conn) get(query string, args []any, dest ...any) error {
	return c.each(query, args, dest, nil)
}

// column returns the values of a query with one column.
func column[T any](c *conn, query string, args ...any) (values []T, err error) {
	var v T
	err = c.each(query, args, []any{&v}, func() error {
		values = append(values, v)
		return nil
	})
	return values, err
}
