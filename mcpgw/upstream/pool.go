package upstream

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const defaultIdleTimeout = 30 * time.Minute

// pool keeps one session for each identity.
type pool struct {
	// connect opens a session. With fresh, it trusts nothing learnt earlier.
	connect        func(ctx context.Context, id Identity, fresh bool) (*session, error)
	connectTimeout time.Duration
	maxSessions    int
	idleTimeout    time.Duration

	shared atomic.Pointer[session] // set while the server needs no sessions
	life   context.Context         // ends at close
	end    context.CancelFunc
	work   sync.WaitGroup // handshakes, and sessions being ended

	mu    sync.Mutex
	slots map[string]*slot
	freed chan struct{} // not nil while someone waits for room
}

// slot is one identity's place in the pool.
type slot struct {
	key        string
	session    atomic.Pointer[session] // written under pool.mu
	connecting chan struct{}           // a lock that a context can abandon

	// Guarded by pool.mu.
	users    int
	lastUsed time.Time
	reaper   *time.Timer
}

func newServer(p *pool, maxReply int) *Server {
	p.life, p.end = context.WithCancel(context.Background())
	p.slots = map[string]*slot{}
	p.idleTimeout = positiveOr(p.idleTimeout, defaultIdleTimeout)
	return &Server{pool: p, maxReply: positiveOr(maxReply, defaultMaxReply)}
}

func positiveOr[T int | time.Duration](v, fallback T) T {
	if v > 0 {
		return v
	}
	return fallback
}

// usable reports whether s can take a request. With fresh, a session that
// costs nothing to replace cannot, so that its capabilities are read again.
func usable(s *session, fresh bool) bool {
	return s != nil && s.conn.alive() && (!fresh || !s.stateless)
}

// acquire returns the identity's session, and a slot to release after use.
func (p *pool) acquire(ctx context.Context, id Identity, fresh bool) (*session, *slot, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, unreachable(err)
	}
	if s := p.shared.Load(); usable(s, fresh) {
		return s, nil, nil
	}
	sl, err := p.enter(ctx, id.Key)
	if err != nil {
		return nil, nil, unreachable(err)
	}
	s := sl.session.Load()
	if usable(s, fresh) {
		return s, sl, nil
	}
	if s, err = p.open(ctx, sl, id, fresh); err != nil {
		p.release(sl)
		if !is[*AuthError](err) {
			err = unreachable(handshakeCause(err))
		}
		return nil, nil, err
	}
	return s, sl, nil
}

func handshakeCause(err error) error {
	if is[*failure](err) || is[*RPCError](err) {
		err = causeOf(err)
	}
	return fmt.Errorf("connecting: %w", unwrapStale(err))
}

// open runs the handshake for a slot, one caller at a time. Each uses its own
// context and bearer, so one caller's failure is never another's.
func (p *pool) open(ctx context.Context, sl *slot, id Identity, fresh bool) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, p.connectTimeout)
	defer cancel()
	defer context.AfterFunc(p.life, cancel)()
	select {
	case sl.connecting <- struct{}{}:
		defer func() { <-sl.connecting }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for _, s := range []*session{p.shared.Load(), sl.session.Load()} {
		if usable(s, fresh) {
			return s, nil
		}
	}

	p.mu.Lock()
	if p.life.Err() != nil {
		p.mu.Unlock()
		return nil, errClosed
	}
	p.work.Add(1)
	p.mu.Unlock()
	defer p.work.Done()
	s, err := p.connect(ctx, id, fresh)
	if err != nil {
		return nil, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.life.Err() != nil:
		p.retire(s)
		return nil, errClosed
	case s.shared():
		p.shared.Store(s)
		p.retire(sl.session.Swap(nil))
	default:
		p.shared.Store(nil)
		p.retire(sl.session.Swap(s))
	}
	return s, nil
}

// enter takes the key's slot. In a full pool it evicts the session that has
// been idle longest, or waits for one to become idle.
func (p *pool) enter(ctx context.Context, key string) (*slot, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.life.Err() == nil {
		sl := p.slots[key]
		if sl == nil && (len(p.slots) < p.maxSessions || p.evict()) {
			sl = p.add(key)
		}
		if sl != nil {
			sl.users++
			return sl, nil
		}
		if p.freed == nil {
			p.freed = make(chan struct{})
		}
		freed := p.freed
		p.mu.Unlock()
		select {
		case <-freed:
		case <-p.life.Done():
		case <-ctx.Done():
		}
		p.mu.Lock()
		if ctx.Err() != nil {
			return nil, fmt.Errorf("all %d sessions are busy: %w", p.maxSessions, ctx.Err())
		}
	}
	return nil, errClosed
}

func (p *pool) release(sl *slot) {
	if sl == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if sl.users--; sl.users > 0 {
		return
	}
	sl.lastUsed = time.Now()
	if sl.session.Load() == nil {
		p.remove(sl)
	}
	if p.freed != nil {
		close(p.freed)
		p.freed = nil
	}
}

// reap ends a session that has been idle for idleTimeout, or looks again when
// it might have been. Calls thus never touch a timer.
func (p *pool) reap(sl *slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch left := p.idleTimeout - time.Since(sl.lastUsed); {
	case p.slots[sl.key] != sl:
	case sl.users > 0:
		sl.reaper.Reset(p.idleTimeout)
	case left > 0:
		sl.reaper.Reset(left)
	default:
		p.remove(sl)
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.end()
	p.shared.Store(nil)
	for _, sl := range p.slots {
		p.remove(sl)
	}
	p.mu.Unlock()
	p.work.Wait()
}

// The methods below need p.mu.

func (p *pool) add(key string) *slot {
	sl := &slot{key: key, connecting: make(chan struct{}, 1)}
	sl.reaper = time.AfterFunc(p.idleTimeout, func() { p.reap(sl) })
	p.slots[key] = sl
	return sl
}

func (p *pool) evict() bool {
	var oldest *slot
	for _, sl := range p.slots {
		if sl.users == 0 && (oldest == nil || sl.lastUsed.Before(oldest.lastUsed)) {
			oldest = sl
		}
	}
	if oldest != nil {
		p.remove(oldest)
	}
	return oldest != nil
}

func (p *pool) remove(sl *slot) {
	delete(p.slots, sl.key)
	sl.reaper.Stop()
	p.retire(sl.session.Swap(nil))
}

func (p *pool) retire(s *session) {
	if s != nil {
		p.work.Go(s.conn.close)
	}
}
