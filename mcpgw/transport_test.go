package mcpgw_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

func TestProgressArrivesAsItIsSent(t *testing.T) {
	t.Parallel()
	seen := make(chan struct{}, 1)
	w := newWorld(t, deeplinq.Config{})
	w.tools("crm", mcpmock.Named("slow", func(ctx context.Context, c *mcpmock.Call) (json.RawMessage, error) {
		for i := range 3 {
			c.Progress(float64(i+1), 3, "mailing ada@example.com")
			select {
			case <-seen:
			case <-ctx.Done():
			}
		}
		return mcpmock.Text("done"), nil
	}))
	w = w.granted("mcp/crm/slow")
	for version, token := range map[string]string{legacy: bigNumber, modern: `"ada@example.com"`} {
		stream := w.on(version).open(t.Context(), "1", "tools/call", `{"name":"crm__slow","_meta":{"progressToken":`+token+`}}`)
		for i := range 3 {
			assertSameJSON(t, fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/progress","params":`+
				`{"progressToken":%s,"progress":%d,"total":3,"message":"mailing [EMAIL REDACTED]"}}`, token, i+1), receive(t, stream))
			seen <- struct{}{}
		}
		assert.Equal(t, "done", at(receive(t, stream), "result.content.0.text"))
		assert.Empty(t, receive(t, stream))
	}
}

func TestCancellation(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deeplinq.Config{})
	cancellation := func(id string) string {
		return `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":` + id + `}}`
	}
	for i, c := range []struct {
		client, upstream string
		notify           bool
	}{{legacy, legacy, true}, {bare, modern, true}, {modern, legacy, false}, {legacy, modern, false}} {
		g, slug := newGate(), fmt.Sprint("s", i)
		w.mock(slug, mcpmock.Config{Protocol: c.upstream, Sessions: true, Tools: []mcpmock.Tool{mcpmock.Named("wait", g.handle)}}, nil)
		tool := "mcp/" + slug + "/wait"
		w := w.granted(tool).on(c.client)
		other := w
		other.token = w.Token(w.agent, nil)

		ctx, leave := context.WithCancel(t.Context())
		w.open(ctx, "1", "tools/call", callParams(tool, `{"call":"doomed"}`))
		survivors := []<-chan string{
			w.open(t.Context(), `"1"`, "tools/call", callParams(tool, "{}")), other.open(t.Context(), "1", "tools/call", callParams(tool, "{}")),
		}
		for range 3 {
			receive(t, g.entered)
		}
		if c.notify {
			other.post(cancellation(`"1"`)).Want(202)
			w.post(cancellation("1")).Want(202)
		} else {
			leave()
		}
		assert.JSONEq(t, `{"call":"doomed"}`, receive(t, g.cancelled))
		close(g.release)
		for _, reply := range survivors {
			assert.Equal(t, "released", at(receive(t, reply), "result.content.0.text"))
		}
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			assert.ElementsMatch(c, []authz.Reason{"cancelled", "", ""}, w.reasons(tool))
		}, patience, 5*time.Millisecond)
		leave()
	}
}

func TestAHangingUpstreamDelaysNoOther(t *testing.T) {
	t.Parallel()
	w, g := newWorld(t, deeplinq.Config{}), newGate()
	w.tools("healthy", mcpmock.Named("t", says("fine")))
	w.mock("hanging", mcpmock.Config{Protocol: legacy, Sessions: true, Tools: []mcpmock.Tool{mcpmock.Named("t", g.handle)}}, nil)
	w.host("stopped", mcpmock.New(mcpmock.Config{Tools: []mcpmock.Tool{mcpmock.Named("t", nil)}}), nil).Close()
	w = w.granted("mcp/healthy/t", "mcp/hanging/t", "mcp/stopped/t")

	var stuck []<-chan string
	for i := range 20 {
		stuck = append(stuck, w.open(t.Context(), fmt.Sprint(i), "tools/call", callParams("mcp/hanging/t", "{}")))
		receive(t, g.entered)
	}
	assert.Len(t, w.names(), 3)
	assert.Equal(t, "fine", w.text("mcp/healthy/t", "{}"))
	r := w.call("mcp/stopped/t", "{}")
	assert.Equal(t, "backend_error", refused(r))
	assert.Contains(t, r.Get("result.content.0.text"), "did not receive")
	close(g.release)
	for _, reply := range stuck {
		assert.Equal(t, "released", at(receive(t, reply), "result.content.0.text"), "a slow call within the timeout succeeds")
	}
}

func TestTimeoutIsAnError(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deeplinq.Config{CallTimeout: 100 * time.Millisecond})
	w.tools("crm", mcpmock.Named("hang", newGate().handle))
	w = w.granted("mcp/crm/hang")
	r := w.call("mcp/crm/hang", "{}").Want(200)
	assert.Equal(t, "timeout", refused(r))
	assert.Contains(t, r.Get("result.content.0.text"), "did not answer in time")
	assert.Equal(t, []authz.Reason{"timeout"}, w.reasons("mcp/crm/hang"))
}

func TestRestartedUpstream(t *testing.T) {
	t.Parallel()
	w := newWorld(t, deeplinq.Config{})
	mock := w.mock("crm", mcpmock.Config{Protocol: legacy, Sessions: true, Tools: []mcpmock.Tool{mcpmock.Named("ok", says("fine")), mcpmock.Named("crash", mcpmock.Drop)}}, nil)
	w = w.granted("mcp/crm/ok", "mcp/crm/crash")
	w.text("mcp/crm/ok", "{}")
	sessions := len(mock.Calls("initialize"))
	mock.ForgetSessions()
	assert.Equal(t, "fine", w.text("mcp/crm/ok", "{}"))
	assert.Len(t, mock.Calls("initialize"), sessions+1)
	assert.Len(t, mock.Calls("tools/call"), 3, "the one that got 404 is sent again")

	assert.Equal(t, "outcome_unknown", refused(w.call("mcp/crm/crash", "{}")))
	assert.Len(t, mock.Calls("tools/call"), 4, "one that may have run is not")
}
