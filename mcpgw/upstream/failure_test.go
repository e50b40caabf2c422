package upstream_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/egress"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

// onMethod gives the requests for one method to h, and the rest to next.
func onMethod(method string, next http.Handler, h http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if bytes.Contains(body, []byte(`"`+method+`"`)) {
			h(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func onCall(next http.Handler, h http.HandlerFunc) http.Handler {
	return onMethod("tools/call", next, h)
}

func without(method string, next http.Handler) http.Handler {
	return onMethod(method, next, http.NotFound)
}

func canned(status int, contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Location", "/secret")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func keyed(key string) *upstream.Request {
	req := toolCall("t", `{}`)
	req.Key = key
	return req
}

func TestReplyShapes(t *testing.T) {
	const js, sse = "application/json", "Text/Event-Stream; charset=utf-8"
	rpc := &upstream.RPCError{Code: -1, Message: "secret"}
	for name, tc := range map[string]struct {
		reply http.HandlerFunc
		want  any
	}{
		"id last and escaped": {canned(200, js, `{"result":{"a":1},"error":null,"id":"\u006b"} `), `{"a":1}`},
		"half an emoji":       {canned(200, js, `{"id":"k","result":{"t":"\ud83d","n":9007199254740993}}`), "{\"t\":\"\ufffd\",\"n\":9007199254740993}"},
		"CRLF and comments":   {canned(200, sse, "\ufeffdata: {\"id\":\"k\",\r\n: hi\r\ndata:\"result\":{}}\r\n\r\n"), `{}`},
		"CR and noise":        {canned(200, sse, "id: 1\rdata:\r\rdata: ping\r\revent: x\rdata: {\"id\":\"k\",\"result\":{\"a\":1}}\r\rdata: {\"id\":\"k\",\"result\":{}}"), `{}`},
		"batch":               {canned(200, sse, `data: [{"id":"j","result":{"a":1}},{"id":"k","result":{}}]`+"\n\n"), `{}`},
		"error without id":    {canned(200, js, `{"id":null,"error":{"code":-1,"message":"secret"}}`), rpc},
		"error with 500":      {canned(500, js, `{"id":"k","error":{"code":-1,"message":"secret"}}`), rpc},
		"another id":          {canned(200, js, `{"id":"secret","result":{}}`), upstream.ErrOutcomeUnknown},
		"not an object":       {canned(200, js, `{"id":"k","result":"secret"}`), upstream.ErrOutcomeUnknown},
		"duplicate":           {canned(200, sse, `data: {"result":{"secret":1,"secret":2},"id":"k"}`+"\n\n"), upstream.ErrOutcomeUnknown},
		"trailing":            {canned(200, js, `{"id":"k","result":{}}secret`), upstream.ErrOutcomeUnknown},
		"too deep":            {canned(200, js, `{"id":"k","result":{"a":`+strings.Repeat("[", 100_000)), upstream.ErrOutcomeUnknown},
		"stream ends":         {canned(200, sse, `data: {"id":"k","result":{"secret`), upstream.ErrOutcomeUnknown},
		"accepted":            {canned(202, js, ``), upstream.ErrOutcomeUnknown},
		"bad gateway":         {canned(502, js, `{"error":{"code":502,"message":"secret"}}`), upstream.ErrOutcomeUnknown},
		"rate limited":        {canned(429, "text/html", `secret`), upstream.ErrUnreachable},
		"forbidden":           {canned(403, "text/html", `secret`), upstream.ErrUnreachable},
		"redirect":            {canned(307, "text/html", `secret`), upstream.ErrUnreachable},
		"not HTTP": {func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "secret\r\n\r\n")
			conn.Close()
		}, upstream.ErrOutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			srv := listen(t, onCall(mcpmock.New(mcpmock.Config{}), func(w http.ResponseWriter, r *http.Request) {
				calls.Add(1)
				tc.reply(w, r)
			}))
			req := keyed("k")
			req.Identity.Bearer = "secret"
			result, err := try(t, dial(t, upstream.HTTPConfig{URL: srv.URL + "/secret?secret", Header: http.Header{"x-key": {"secret"}}}), req)
			switch want := tc.want.(type) {
			case string:
				require.NoError(t, err)
				assert.Equal(t, want, result)
			case *upstream.RPCError:
				assert.Equal(t, want, err)
			case error:
				assert.ErrorIs(t, err, want)
			}
			assert.NotContains(t, fmt.Sprint(err), "secret")
			assert.EqualValues(t, 1, calls.Load())
		})
	}
}

func TestReplyLimit(t *testing.T) {
	const limit = 10_000
	envelope := len(`{"jsonrpc":"2.0","id":"k","result":}`) + len(mcpmock.Text(""))
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		mock := mcpmock.New(cfg)
		s := dial(t, upstream.HTTPConfig{URL: listen(t, mock).URL, MaxReply: limit})
		mock.SetTools(mcpmock.Named("t", mcpmock.Result(string(mcpmock.Text(strings.Repeat("x", limit-envelope))))))
		do(t, s, keyed("k"))
		_, err := try(t, s, keyed("k1"))
		assert.ErrorIs(t, err, upstream.ErrTooLarge)
	})
	for contentType, chunk := range map[string]string{"application/json": "    ", "text/event-stream": "data: x\n", "text/event-stream;": "xxxx"} {
		endless := onCall(mcpmock.New(mcpmock.Config{}), func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			for err := error(nil); err == nil; {
				_, err = io.WriteString(w, strings.Repeat(chunk, 1000))
			}
		})
		_, err := try(t, dial(t, upstream.HTTPConfig{URL: listen(t, endless).URL, MaxReply: limit}), keyed("k"))
		assert.ErrorIs(t, err, upstream.ErrTooLarge, contentType)
	}
}

func TestAmbiguousFailure(t *testing.T) {
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		var drops atomic.Int32
		s, mock := start(t, cfg, mcpmock.Named("t", func(ctx context.Context, c *mcpmock.Call) (json.RawMessage, error) {
			if drops.Add(-1) >= 0 {
				return mcpmock.Drop(ctx, c)
			}
			return mcpmock.Text("ok"), nil
		}))
		do(t, s, keyed("warm")) // net/http replays only on a connection that it has used before

		drops.Store(1)
		_, err := try(t, s, keyed("a"))
		assert.ErrorIs(t, err, upstream.ErrOutcomeUnknown)
		assert.NotErrorIs(t, err, upstream.ErrUnreachable)

		drops.Store(1)
		req := keyed("b")
		req.Idempotent = true
		do(t, s, req)

		drops.Store(5)
		req.Attempt = 2
		_, err = try(t, s, req)
		assert.ErrorIs(t, err, upstream.ErrOutcomeUnknown)

		calls := mock.Calls("tools/call")
		assert.Equal(t, []string{`"warm"`, `"a"`, `"b"`, `"b.1"`, `"b.2"`, `"b.3"`}, ids(calls))
		for _, c := range calls[2:] {
			assert.Equal(t, `"b"`, string(c.Meta[upstream.IdempotencyKey]))
		}
	})
}

func TestRefusedRetryLeavesTheOutcomeUnknown(t *testing.T) {
	s, mock := start(t, mcpmock.Config{Protocol: legacy, Sessions: true})
	mock.SetTools(mcpmock.Named("t", func(ctx context.Context, c *mcpmock.Call) (json.RawMessage, error) {
		mock.ForgetSessions()
		return mcpmock.Drop(ctx, c)
	}))
	req := keyed("k")
	req.Idempotent = true
	_, err := try(t, s, req)
	assert.ErrorIs(t, err, upstream.ErrOutcomeUnknown)
	assert.NotErrorIs(t, err, upstream.ErrUnreachable)
	assert.Len(t, mock.Calls("initialize"), 1)
}

func TestUnreachable(t *testing.T) {
	srv := listen(t, mcpmock.New(mcpmock.Config{Tools: []mcpmock.Tool{mcpmock.Named("t", nil)}}))
	guarded, err := upstream.NewHTTP(upstream.HTTPConfig{URL: srv.URL + "/secret"})
	require.NoError(t, err)
	_, err = try(t, guarded, keyed(""))
	assert.ErrorIs(t, err, upstream.ErrUnreachable)
	assert.ErrorIs(t, err, egress.ErrRefused)
	assert.NotContains(t, err.Error(), "secret")

	s := dial(t, upstream.HTTPConfig{URL: srv.URL, Client: srv.Client()})
	do(t, s, keyed(""))
	req := keyed("")
	req.Identity.Bearer = "secret\nX: y"
	_, err = try(t, s, req)
	assert.ErrorIs(t, err, upstream.ErrUnreachable)
	assert.NotContains(t, err.Error(), "secret")

	srv.Close()
	_, err = try(t, s, keyed(""))
	assert.ErrorIs(t, err, upstream.ErrUnreachable)

	// A handshake that breaks says nothing about the call, which was never sent.
	broken, _ := start(t, mcpmock.Config{Protocol: legacy, Methods: map[string]mcpmock.Handler{"initialize": mcpmock.Drop}})
	_, err = try(t, broken, keyed(""))
	assert.ErrorIs(t, err, upstream.ErrUnreachable)
	assert.NotErrorIs(t, err, upstream.ErrOutcomeUnknown)

	for _, protocol := range []string{"2023-01-01", "2099-01-01"} {
		other, _ := start(t, mcpmock.Config{Protocol: protocol})
		_, err = try(t, other, keyed(""))
		assert.ErrorIs(t, err, upstream.ErrUnreachable)
		assert.ErrorContains(t, err, "protocol revision")
	}
}

func TestChallenge(t *testing.T) {
	const challenge = `Bearer resource_metadata="https://example.com/meta"`
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		cfg.Challenge, cfg.Authorize = challenge, func(bearer string) bool { return bearer == "good" }
		s, _ := start(t, cfg, mcpmock.Named("t", nil))
		req := keyed("")
		for range 2 { // before the handshake, then after it
			req.Identity.Bearer = "bad"
			_, err := try(t, s, req)
			assert.Equal(t, &upstream.AuthError{Status: 401, Challenge: challenge}, err)
			req.Identity.Bearer = "good\n"
			do(t, s, req)
		}
	})
}

func TestHangingDelaysNoOne(t *testing.T) {
	hanging := make(chan bool, 1)
	mock := mcpmock.New(mcpmock.Config{Protocol: legacy, Sessions: true, Tools: []mcpmock.Tool{mcpmock.Named("t", nil)}})
	s := connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			mock.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		hanging <- true
		<-r.Context().Done()
	}))
	stuck := make(chan error)
	go func() {
		req := keyed("")
		req.Identity = upstream.Identity{Key: "slow", Bearer: "hang"}
		_, err := s.Do(t.Context(), req, nil)
		stuck <- err
	}()
	receive(t, hanging)
	do(t, s, as("quick", keyed("")))

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := s.Do(ctx, as("slow", keyed("")), nil)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorIs(t, err, upstream.ErrUnreachable)

	require.NoError(t, s.Close())
	assert.ErrorIs(t, receive(t, stuck), upstream.ErrUnreachable)
	_, err = try(t, s, as("quick", keyed("")))
	assert.ErrorIs(t, err, upstream.ErrUnreachable)
}

func TestConfigErrors(t *testing.T) {
	const url = "https://example.com/mcp"
	for _, cfg := range []upstream.HTTPConfig{
		{URL: "example.com/secret"}, {URL: "https://me:secret@example.com"}, {URL: "https://a b/secret"},
		{URL: url, Header: http.Header{"idempotency-key": {"secret"}}},
		{URL: url, Header: http.Header{"Mcp-Session-Id": {"secret"}}},
		{URL: url, Header: http.Header{"X-Key: secret": {""}}},
		{URL: url, Header: http.Header{"X-Key": {"secret\nX: y"}}},
	} {
		_, err := upstream.NewHTTP(cfg)
		require.Error(t, err, cfg)
		assert.NotContains(t, err.Error(), "secret")
	}
	for _, cfg := range []upstream.StdioConfig{{}, {Command: "x", Env: map[string]string{"A=B": ""}}} {
		_, err := upstream.NewStdio(cfg)
		assert.Error(t, err)
	}
}
