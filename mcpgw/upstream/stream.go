package upstream

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"
)

// readStream reads a call's SSE reply. A server before 2026-07-28 may end the
// stream early and expect the client to come back for the rest.
func (c *httpConn) readStream(ctx context.Context, resp *http.Response, call *call) ([]byte, error) {
	const maxEmptyResumptions = 20
	s := scanner{r: resp.Body, limit: call.maxReply, buf: call.dst[:0]}
	reply, err := c.awaitReply(ctx, resp, &s, call)
	for empty := 0; err != nil; {
		if c.modern || s.lastID == "" || empty == maxEmptyResumptions || errors.Is(err, ErrTooLarge) {
			return nil, interrupted(ctx, err)
		}
		select {
		case <-time.After(max(cmp.Or(s.retry, time.Second), 10*time.Millisecond)):
		case <-ctx.Done():
			return nil, unknown(ctx.Err())
		}
		from := s.lastID
		resp, getErr := c.get(ctx, call.req.Identity.Bearer, from)
		if getErr != nil {
			return nil, interrupted(ctx, causeOf(getErr))
		}
		s = scanner{r: resp.Body, limit: s.limit, buf: s.buf[:0], lastID: from, retry: s.retry}
		reply, err = c.awaitReply(ctx, resp, &s, call)
		resp.Body.Close()
		if empty++; s.lastID != from {
			empty = 0
		}
	}
	return reply.outcome()
}

// awaitReply handles a stream's messages until the call's reply comes.
func (c *httpConn) awaitReply(ctx context.Context, resp *http.Response, s *scanner, call *call) (reply message, err error) {
	for done := false; !done; {
		kind, data, err := s.event()
		if err != nil {
			return reply, err
		}
		if kind != "" {
			continue
		}
		eachMessage(data, func(m message) {
			switch {
			case m.answers(call.id), isNull(m.id) && !isNull(m.failure):
				reply, done = m, true
			case m.isRequest():
				if !c.modern {
					courtesy(ctx, c, m.answer())
				}
			case call.req.Progress != nil && string(m.progressToken()) == string(call.id):
				call.req.Progress(m.params)
			}
		})
	}
	if s.err == nil {
		c.drain(resp)
	}
	return reply, nil
}

// get opens an event stream, after the given event if there is one.
func (c *httpConn) get(ctx context.Context, bearer, lastID string) (*http.Response, error) {
	x := c.newExchange(http.MethodGet, bearer, nil)
	x.set("Accept", "text/event-stream")
	if lastID != "" {
		x.set("Last-Event-Id", lastID)
	}
	resp, err := x.do(ctx)
	if err != nil || resp.StatusCode == http.StatusOK && isEventStream(resp) {
		return resp, err
	}
	defer resp.Body.Close()
	return nil, cmp.Or(c.challenge(resp), error(statusError(resp.StatusCode)))
}

var errForeignEndpoint = errors.New("its event stream names a message endpoint on another origin")

// openStream opens the 2024-11-05 transport: one long event stream carries all
// replies, and its first event names the URL that takes messages.
func (e *endpoint) openStream(ctx context.Context, id Identity) (m *mux, err error) {
	life, end := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, end)()
	defer func() {
		if err != nil {
			end()
		}
	}()
	c := &httpConn{endpoint: e, target: e.url}
	resp, err := c.get(life, id.Bearer, "")
	if err != nil {
		return nil, err
	}
	context.AfterFunc(life, func() { resp.Body.Close() })
	s := &scanner{r: resp.Body, limit: max(e.maxReply, maxListing)}
	kind, data, err := s.event()
	if err != nil || kind != "endpoint" {
		return nil, errMalformed
	}
	// The bearer must not follow the server's word to another host.
	c.target, err = e.url.Parse(string(data))
	if err != nil || c.target.Scheme != e.url.Scheme || !strings.EqualFold(c.target.Host, e.url.Host) {
		return nil, errForeignEndpoint
	}
	m = newMux(c.send, end)
	m.setBearer = c.setBearer
	go m.read(func() ([]byte, error) {
		for s.shrink(); ; {
			if kind, data, err := s.event(); kind == "" {
				return data, err
			}
		}
	})
	return m, nil
}
