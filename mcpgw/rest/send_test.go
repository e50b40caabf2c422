package rest_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

// inMemory serves without sockets, so that synctest's clock can run.
type inMemory http.HandlerFunc

func (h inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	h(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

func inProcess(handler inMemory) rest.Config {
	config := declaration("https://api.invalid")
	config.Client = &http.Client{Transport: handler}
	return config
}

func TestRetries(t *testing.T) {
	for name, c := range map[string]struct {
		tool, retryAfter string
		status, requests int
		elapsed          time.Duration // at least, and less than a second more
	}{
		"backs off":                     {"read", "", 503, 4, 1400 * time.Millisecond},
		"honours seconds":               {"read", "7", 429, 4, 21 * time.Second},
		"honours a date":                {"read", "Sat, 01 Jan 2000 00:00:10 GMT", 529, 4, 11200 * time.Millisecond},
		"stops short of the deadline":   {"read", "20", 429, 2, 20 * time.Second},
		"does not begin a useless wait": {"read", "3600", 429, 1, 0},
		"not for a refusal":             {"read", "1", 404, 1, 0},
		"not for a bad credential":      {"read", "", 401, 1, 0},
		"not a throttled write":         {"write", "1", 429, 1, 0},
		"not a failed write":            {"write", "1", 500, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				requests, began := 0, time.Now()
				_, err := call(t.Context(), t, inProcess(func(w http.ResponseWriter, _ *http.Request) {
					requests++
					w.Header().Set("Retry-After", c.retryAfter)
					w.WriteHeader(c.status)
				}), c.tool, `{}`)
				assert.ErrorContains(t, err, fmt.Sprint("HTTP ", c.status))
				assert.Equal(t, c.requests, requests)
				assert.WithinRange(t, time.Now(), began.Add(c.elapsed), began.Add(c.elapsed+time.Second))
			})
		})
	}
}

func TestTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := inProcess(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		_, err := call(t.Context(), t, config, "write", `{}`)
		assert.ErrorIs(t, err, mcpgw.ErrOutcomeUnknown)
		_, err = call(t.Context(), t, config, "read", `{}`)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, mcpgw.ErrOutcomeUnknown)
		assert.NotContains(t, err.Error(), "/things")

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = call(ctx, t, config, "write", `{}`)
		assert.ErrorIs(t, err, context.Canceled)
		assert.NotErrorIs(t, err, mcpgw.ErrOutcomeUnknown)
	})
}

// On a reused connection, net/http would by itself repeat a request that has an Idempotency-Key.
func TestABrokenWriteIsSentOnce(t *testing.T) {
	for _, tool := range []string{"write", "delete"} {
		var writes atomic.Int32
		config := serve(t, func(_ http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet {
				writes.Add(1)
				panic(http.ErrAbortHandler)
			}
		})
		config.Header = http.Header{"Idempotency-Key": {"1"}}
		_, err := call(t.Context(), t, config, "read", `{}`)
		require.NoError(t, err)
		_, err = call(t.Context(), t, config, tool, `{}`)
		assert.ErrorIs(t, err, mcpgw.ErrOutcomeUnknown)
		assert.EqualValues(t, 1, writes.Load())
	}
}

func TestAWriteThatNeverLeftHasAKnownOutcome(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(echo))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	config := declaration(server.URL)
	config.Client = &http.Client{Transport: &http.Transport{}}
	_, err := call(t.Context(), t, config, "write", `{}`)
	assert.ErrorContains(t, err, "certificate")
	assert.NotErrorIs(t, err, mcpgw.ErrOutcomeUnknown)

	config.Client.Transport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	}}
	_, err = call(t.Context(), t, config, "write", `{}`)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.NotErrorIs(t, err, mcpgw.ErrOutcomeUnknown)
}

func TestRedirects(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") })
	redirect := func(tool, to string, status int) (string, error) {
		return call(t.Context(), t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/things" {
				http.Redirect(w, r, to, status)
				return
			}
			fmt.Fprintf(w, "%q", r.Header.Get("Authorization"))
		}), tool, `{}`)
	}
	got, err := redirect("read", "/moved", http.StatusMovedPermanently)
	require.NoError(t, err)
	assert.Equal(t, `"Bearer `+token+`"`, got)

	for _, c := range [][2]string{{"read", elsewhere.BaseURL}, {"read", "/things"}, {"write", "/moved"}} {
		for _, status := range []int{http.StatusFound, http.StatusTemporaryRedirect} {
			_, err = redirect(c[0], c[1], status)
			assert.ErrorContains(t, err, "the redirect was not followed")
		}
	}
	_, err = redirect("write", "/created", http.StatusSeeOther)
	assert.ErrorIs(t, err, mcpgw.ErrOutcomeUnknown, "a server may redirect after it has acted")
}

func TestReplies(t *testing.T) {
	reply := func(tool string, status int, body string) (string, error) {
		return call(t.Context(), t, inProcess(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		}), tool, `{}`)
	}
	for body, want := range map[string]string{
		"": "{}", `{ "n": 1.10, "s": "cut \ud83d" }`: `{"n":1.10,"s":"cut ` + "\uFFFD" + `"}`, "1" + strings.Repeat(" ", 4<<20-1): "1",
	} {
		got, err := reply("read", http.StatusOK, body)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for want, body := range map[string]string{"larger than 4 MiB": "1" + strings.Repeat(" ", 4<<20), "not JSON": "<html>"} {
		_, err := reply("read", http.StatusOK, body)
		assert.ErrorContains(t, err, want)
		assert.NotErrorIs(t, err, mcpgw.ErrOutcomeUnknown)
		_, err = reply("write", http.StatusOK, body)
		assert.ErrorIs(t, err, mcpgw.ErrOutcomeUnknown)
	}

	_, err := reply("read", http.StatusUnauthorized, `{"error":{"message":"`+token+` has expired"}}`)
	assert.EqualError(t, err, "demo: HTTP 401: [credential] has expired")
	assert.ErrorIs(t, err, mcpgw.ErrCredentialRejected)
	_, err = reply("read", http.StatusBadRequest, `{"message":"`+strings.Repeat("a@example.com, ", 500)+`"}`)
	assert.Regexp(t, `^demo: HTTP 400: (a@example.com, ){133}\[cut\]$`, err)
}
