package mcpgw

import (
	"context"
	"slices"
	"sync"
)

// inFlight lets a notifications/cancelled find the call that it names, in this process.
type inFlight struct {
	mu    sync.Mutex
	calls map[requestName][]*context.CancelFunc
}

type requestName struct{ session, id string }

// track registers a running call until the returned function is called.
func (f *inFlight) track(c *call, cancel context.CancelFunc) (done func()) {
	name := requestName{c.authority.Session, string(c.requestID)}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.calls == nil {
		f.calls = map[requestName][]*context.CancelFunc{}
	}
	f.calls[name] = append(f.calls[name], &cancel)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.calls[name] = slices.DeleteFunc(f.calls[name], func(other *context.CancelFunc) bool { return other == &cancel }); len(f.calls[name]) == 0 {
			delete(f.calls, name)
		}
	}
}

// cancel ends the named call. When clients that share a token have used the same id at once,
// there is no telling whose call is meant, so none is ended.
func (f *inFlight) cancel(session string, id []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if calls := f.calls[requestName{session, string(id)}]; len(calls) == 1 {
		(*calls[0])()
	}
}
