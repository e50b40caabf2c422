// Package deeplinqtest runs the real engine in a test, on a temporary SQLite file and a clock
// that the test controls.
package deeplinqtest

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
)

// A Clock stands still until it is advanced. It is safe for concurrent use.
type Clock struct{ micros atomic.Int64 }

// NewClock returns a clock that shows the present time, to the second.
func NewClock() *Clock {
	c := new(Clock)
	c.micros.Store(time.Now().Truncate(time.Second).UnixMicro())
	return c
}

// Now returns the clock's time.
func (c *Clock) Now() time.Time { return time.UnixMicro(c.micros.Load()).UTC() }

// Advance moves the clock forward.
func (c *Clock) Advance(d time.Duration) { c.micros.Add(d.Microseconds()) }

// An Engine is a [deeplinq.Engine] with helpers that fail the test in place of returning errors.
type Engine struct {
	*deeplinq.Engine
	// Clock is the engine's clock, unless the Config had its own.
	Clock *Clock

	t   testing.TB
	cfg deeplinq.Config
}

// New opens an engine that is closed when the test ends. cfg needs no Dir.
func New(t testing.TB, cfg deeplinq.Config) *Engine {
	t.Helper()
	e := &Engine{Clock: NewClock(), t: t, cfg: cfg}
	if cfg.Dir == "" {
		e.cfg.Dir = t.TempDir()
	}
	if cfg.Now == nil {
		e.cfg.Now = e.Clock.Now
	}
	return e.Replica()
}

// Replica opens another engine on the same data and clock, as a second process would.
func (e *Engine) Replica() *Engine {
	e.t.Helper()
	engine, err := deeplinq.Open(e.t.Context(), e.cfg)
	if err != nil {
		e.t.Fatal(err)
	}
	e.t.Cleanup(func() {
		if err := engine.Close(); err != nil {
			e.t.Errorf("closing the engine: %v", err)
		}
	})
	return &Engine{Engine: engine, Clock: e.Clock, t: e.t, cfg: e.cfg}
}

// Restart closes the engine and opens it again, so that only what is stored survives.
func (e *Engine) Restart() {
	e.t.Helper()
	if err := e.Close(); err != nil {
		e.t.Fatalf("closing the engine: %v", err)
	}
	e.Engine = e.Replica().Engine
}

// Grant is [deeplinq.Engine.Delegate]. It returns the agent's token.
func (e *Engine) Grant(g deeplinq.Grant) string {
	e.t.Helper()
	token, err := e.Delegate(e.t.Context(), g)
	if err != nil {
		e.t.Fatalf("delegating to %s: %v", g.Agent, err)
	}
	return token
}

// Allow makes a call, and fails the test unless the tool runs and succeeds.
func (e *Engine) Allow(token, tool string, args any) deeplinq.Result {
	e.t.Helper()
	result, err := e.Call(e.t.Context(), token, tool, args)
	if err != nil {
		e.t.Fatalf("%s was not allowed: %v", tool, err)
	}
	if result.IsError {
		e.t.Fatalf("%s was allowed, but failed: %s", tool, result.Text())
	}
	return result
}

// Deny makes a call, and fails the test unless it is refused for the given reason.
func (e *Engine) Deny(token, tool string, args any, reason authz.Reason) *deeplinq.Refusal {
	e.t.Helper()
	result, err := e.Call(e.t.Context(), token, tool, args)
	refusal, refused := errors.AsType[*deeplinq.Refusal](err)
	switch {
	case err == nil:
		e.t.Fatalf("%s was not refused as %s: it returned %s", tool, reason, result.Text())
	case !refused:
		e.t.Fatalf("%s was not refused as %s: it failed: %v", tool, reason, err)
	case refusal.Reason != reason:
		e.t.Fatalf("%s was refused as %s, not as %s: %v", tool, refusal.Reason, reason, err)
	}
	return refusal
}
