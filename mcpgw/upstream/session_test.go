package upstream_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

func stateful(h mcpmock.Handler) *mcpmock.Server {
	return mcpmock.New(mcpmock.Config{Protocol: legacy, Sessions: true, Tools: []mcpmock.Tool{mcpmock.Named("t", h)}})
}

func eventually(t *testing.T, cond func() bool) {
	t.Helper()
	require.Eventually(t, cond, patience, 2*time.Millisecond)
}

func TestOneSessionPerIdentity(t *testing.T) {
	mock := stateful(nil)
	s := dial(t, upstream.HTTPConfig{URL: listen(t, mock).URL, Header: http.Header{"x-team": {" a\n"}, "accept": {"text/html"}}})
	burst := func() {
		var wg sync.WaitGroup
		for i := range 40 {
			wg.Go(func() {
				req := keyed("same")
				req.Identity = upstream.Identity{Key: strconv.Itoa(i % 4), Bearer: strconv.Itoa(i % 4)}
				_, err := try(t, s, req)
				assert.NoError(t, err) // the mock refuses a repeated id
			})
		}
		wg.Wait()
	}
	burst()
	assert.Len(t, mock.Calls("initialize"), 4)
	mock.ForgetSessions()
	burst()
	assert.Len(t, mock.Calls("initialize"), 8)

	owners := map[string]string{}
	for _, c := range mock.Calls("tools/call") {
		if owner, ok := owners[c.Session]; ok {
			assert.Equal(t, owner, c.Bearer)
		}
		owners[c.Session] = c.Bearer
		assert.Equal(t, "a", c.Header.Get("X-Team"))
	}
	assert.Len(t, owners, 8)
}

func TestPooledSessionUsesTheNewBearer(t *testing.T) {
	mock := stateful(nil)
	s := connect(t, mock)
	req := keyed("")
	for _, req.Identity.Bearer = range []string{"old", "new"} {
		do(t, s, req)
	}
	require.NoError(t, s.Close())
	assert.Len(t, mock.Calls("initialize"), 1)
	assert.Equal(t, "new", mock.Calls("tools/call")[1].Bearer)
	assert.Equal(t, "new", mock.Calls("DELETE")[0].Bearer)
}

func TestForgottenSessionIsReplacedOnce(t *testing.T) {
	for name, refuse := range map[string]http.HandlerFunc{
		"404": canned(404, "text/plain", "not found"),
		"400": canned(400, "application/json", `{"jsonrpc":"2.0","id":"k","error":{"code":-32000,"message":"No valid session ID"}}`),
	} {
		t.Run(name, func(t *testing.T) {
			mock := stateful(nil)
			var refusals atomic.Int32
			s := connect(t, onCall(mock, func(w http.ResponseWriter, r *http.Request) {
				if refusals.Add(-1) >= 0 {
					refuse(w, r)
				} else {
					mock.ServeHTTP(w, r)
				}
			}))
			refusals.Store(1)
			do(t, s, keyed("k"))
			assert.Len(t, mock.Calls("initialize"), 2)
			assert.Equal(t, []string{`"k"`}, ids(mock.Calls("tools/call")))

			refusals.Store(10)
			_, err := try(t, s, as("other", keyed("k")))
			assert.Error(t, err)
			assert.NotErrorIs(t, err, upstream.ErrOutcomeUnknown)
			assert.EqualValues(t, 8, refusals.Load())
		})
	}
}

func TestServerChangesRevision(t *testing.T) {
	var current atomic.Pointer[mcpmock.Server]
	s := connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { current.Load().ServeHTTP(w, r) }))
	for _, cfg := range []mcpmock.Config{{}, {Protocol: legacy, Sessions: true}, {}, {Protocol: "2025-06-18"}, {Protocol: legacy, Sessions: true}} {
		cfg.Tools = []mcpmock.Tool{mcpmock.Named("t", nil)}
		current.Store(mcpmock.New(cfg))
		do(t, s, keyed("k"))
	}
}

func TestIDIsNotReusedInFlight(t *testing.T) {
	started, finish := make(chan bool, 3), make(chan bool)
	s, mock := start(t, mcpmock.Config{}, mcpmock.Named("t", func(context.Context, *mcpmock.Call) (json.RawMessage, error) {
		started <- true
		<-finish
		return mcpmock.Text(""), nil
	}))
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			_, err := try(t, s, keyed("k"))
			assert.NoError(t, err)
		})
		receive(t, started)
	}
	close(finish)
	wg.Wait()
	do(t, s, keyed("k"))
	assert.Equal(t, []string{`"k"`, `"k~1"`, `"k"`}, ids(mock.Calls("tools/call")))
}

func TestSessionsAreBounded(t *testing.T) {
	started, finish := make(chan bool, 2), make(chan bool)
	mock := stateful(func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
		if string(c.Arguments) == `"wait"` {
			started <- true
			<-finish
		}
		return mcpmock.Text(""), nil
	})
	s := dial(t, upstream.HTTPConfig{URL: listen(t, mock).URL, MaxSessions: 2})
	for _, user := range []string{"a", "b", "a", "c"} {
		do(t, s, as(user, keyed("")))
	}
	eventually(t, func() bool { return len(mock.Calls("DELETE")) == 1 })
	assert.Equal(t, mock.Calls("tools/call")[1].Session, mock.Calls("DELETE")[0].Session, "b was idle longest")

	done := make(chan error, 3)
	call := func(user, args string) { _, err := try(t, s, as(user, toolCall("t", args))); done <- err }
	go call("a", `"wait"`)
	go call("c", `"wait"`)
	receive(t, started)
	receive(t, started)
	go call("d", `{}`)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := s.Do(ctx, as("e", keyed("")), nil)
	assert.ErrorIs(t, err, upstream.ErrUnreachable, "a busy session is not evicted")
	close(finish)
	for range 3 {
		assert.NoError(t, receive(t, done))
	}
}

func TestIdleSessionEnds(t *testing.T) {
	mock := stateful(func(ctx context.Context, _ *mcpmock.Call) (json.RawMessage, error) {
		time.Sleep(60 * time.Millisecond) // a long call is not idleness
		return mcpmock.Text(""), ctx.Err()
	})
	s := dial(t, upstream.HTTPConfig{URL: listen(t, mock).URL, IdleTimeout: 20 * time.Millisecond})
	do(t, s, keyed(""))
	eventually(t, func() bool { return len(mock.Calls("DELETE")) == 1 })
	do(t, s, keyed(""))
	assert.Len(t, mock.Calls("initialize"), 2)
}

func TestConnectionsAreReused(t *testing.T) {
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		cfg.Tools = []mcpmock.Tool{mcpmock.Named("t", nil)}
		mock, conns := mcpmock.New(cfg), make(chan string, 100)
		s := connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			conns <- r.RemoteAddr
			mock.ServeHTTP(w, r)
			time.Sleep(time.Millisecond) // a stream's end comes after its last event
		}))
		for range 30 {
			do(t, s, keyed(""))
		}
		distinct := map[string]bool{}
		for len(conns) > 0 {
			distinct[<-conns] = true
		}
		assert.Less(t, len(distinct), 10) // 1, unless the machine stalls
	})
}

func TestStreamLeftOpenAfterTheReply(t *testing.T) {
	mock := mcpmock.New(mcpmock.Config{SSE: true, Tools: []mcpmock.Tool{mcpmock.Named("t", nil)}})
	s := connect(t, onCall(mock, func(w http.ResponseWriter, r *http.Request) {
		mock.ServeHTTP(w, r)
		<-r.Context().Done()
	}))
	for range 5 {
		assert.Equal(t, string(mcpmock.Text(`{}`)), do(t, s, keyed("")))
	}
}

func TestStreamIsResumed(t *testing.T) {
	for last, want := range map[string]error{`data: {"id":"k","result":{}}` + "\n\n": nil, "": upstream.ErrOutcomeUnknown} {
		mock := stateful(nil)
		var posts atomic.Int32
		s := connect(t, onCall(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.Header.Get("Last-Event-ID") {
			case "":
				mock.ServeHTTP(w, r)
			case "1":
				canned(200, "text/event-stream", "id: 2\ndata:\n\nid: incomplete\n")(w, r)
			case "2":
				canned(200, "text/event-stream", last)(w, r)
			}
		}), func(w http.ResponseWriter, r *http.Request) {
			posts.Add(1)
			canned(200, "text/event-stream", "id: 1\nretry: 1\ndata:\n\n")(w, r)
		}))
		_, err := try(t, s, keyed("k"))
		assert.ErrorIs(t, err, want)
		assert.EqualValues(t, 1, posts.Load())
	}
}

func TestOldTransportStaysOnItsOrigin(t *testing.T) {
	other := stateful(nil)
	elsewhere := listen(t, other)
	s := connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "event: endpoint\ndata: %s\n\n", elsewhere.URL)
	}))
	_, err := try(t, s, keyed(""))
	assert.ErrorContains(t, err, "another origin")
	assert.Empty(t, other.Calls(""))
}
