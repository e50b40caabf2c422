package upstream

import (
	"bytes"
	"context"
	"errors"
	"sync"
)

// mux is a conn on which all calls share one stream of replies: stdio, and the
// HTTP transport of 2024-11-05.
type mux struct {
	write     func(ctx context.Context, msg []byte) error
	stop      func()
	setBearer func(string) // nil where there is no bearer
	ended     chan struct{}
	answering chan struct{} // bounds the answers being sent to the server

	mu      sync.Mutex
	waiting map[string]*waiter // by id; nil once ended
}

// waiter is a call's mailbox, guarded by mux.mu. The reader only fills it, so a
// slow progress callback delays no other call.
type waiter struct {
	call     *call
	wake     chan struct{}
	progress [][]byte
	queued   int // bytes in progress
	done     bool
	result   []byte
	err      error
}

func newMux(write func(context.Context, []byte) error, stop func()) *mux {
	return &mux{
		write:     write,
		stop:      sync.OnceFunc(stop),
		ended:     make(chan struct{}),
		answering: make(chan struct{}, 16),
		waiting:   map[string]*waiter{},
	}
}

var errEnded = errors.New("the connection has ended")

func (m *mux) alive() bool {
	select {
	case <-m.ended:
		return false
	default:
		return true
	}
}

func (m *mux) close() {
	m.fail(errClosed)
	m.stop()
}

func (m *mux) send(ctx context.Context, msg []byte) error {
	err := m.write(ctx, msg)
	if is[*staleError](err) {
		m.fail(errEnded)
	}
	return err
}

func (m *mux) roundTrip(ctx context.Context, c *call) ([]byte, error) {
	if m.setBearer != nil {
		m.setBearer(c.req.Identity.Bearer)
	}
	id, w := string(c.id), &waiter{call: c, wake: make(chan struct{}, 1)}
	m.mu.Lock()
	if m.waiting == nil {
		m.mu.Unlock()
		return nil, &staleError{unreachable(errEnded)}
	}
	m.waiting[id] = w
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.waiting, id)
	}()

	if err := m.send(ctx, c.body); err != nil {
		return nil, err
	}
	for {
		select {
		case <-w.wake:
		case <-ctx.Done():
			return nil, unknown(ctx.Err())
		}
		m.mu.Lock()
		progress, done := w.progress, w.done
		w.progress, w.queued = nil, 0
		m.mu.Unlock()
		for _, params := range progress {
			c.req.Progress(params)
		}
		if done {
			return w.result, w.err
		}
	}
}

// read dispatches messages until next fails, and then ends the conn.
func (m *mux) read(next func() ([]byte, error)) {
	defer m.stop()
	for {
		data, err := next()
		if err != nil {
			m.fail(err)
			return
		}
		eachMessage(data, func(msg message) { m.dispatch(&msg, len(data)) })
	}
}

func (m *mux) dispatch(msg *message, size int) {
	if msg.isRequest() {
		answer := msg.answer()
		m.answering <- struct{}{}
		go func() {
			courtesy(context.Background(), m, answer)
			<-m.answering
		}()
		return
	}
	token := msg.progressToken()

	m.mu.Lock()
	defer m.mu.Unlock()
	if w := m.waiting[string(token)]; w != nil {
		// A caller that falls this far behind loses progress, not its result.
		if w.call.req.Progress != nil && !w.done && w.queued+size <= max(w.call.maxReply, defaultMaxReply) {
			w.progress, w.queued = append(w.progress, bytes.Clone(msg.params)), w.queued+size
			w.signal()
		}
	} else if w := m.waiting[string(msg.id)]; w != nil && !w.done {
		if size > w.call.maxReply {
			w.err = tooLarge(w.call.maxReply)
		} else if w.result, w.err = msg.outcome(); w.err == nil {
			w.result = append(w.call.dst[:0], w.result...)
		}
		w.done = true
		w.signal()
	}
}

// fail ends the conn, and with it every call that still waits.
func (m *mux) fail(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.waiting == nil {
		return
	}
	// An endless message can be blamed on a call only if there is no other.
	err := cause
	if !errors.Is(cause, ErrTooLarge) || len(m.waiting) > 1 {
		err = unknown(&brokenError{causeOf(cause)})
	}
	for _, w := range m.waiting {
		if !w.done {
			w.done, w.err = true, err
			w.signal()
		}
	}
	m.waiting = nil
	close(m.ended)
}

func (w *waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}
