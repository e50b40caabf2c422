package mcpgw_test

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
)

// A disk is the real store, whose commits can be made to fail or to wait.
type disk struct {
	store.Store
	full, slow atomic.Bool
	// A slow commit reports on reached, and then waits for proceed.
	reached, proceed chan struct{}
}

func newDisk(t *testing.T) *disk {
	s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "test.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return &disk{Store: s, reached: make(chan struct{}, 1), proceed: make(chan struct{}, 1)}
}

func (d *disk) Commit(ctx context.Context, txs []*store.Tx) ([]error, error) {
	if d.slow.Swap(false) {
		d.reached <- struct{}{}
		<-d.proceed
	}
	if d.full.Load() {
		return nil, errors.New("no space left on /secret/volume")
	}
	return d.Store.Commit(ctx, txs)
}

func TestInvariant5AReplyWaitsForItsRecord(t *testing.T) {
	t.Parallel()
	d, l := newDisk(t), newLab(mcpgw.Tool{Name: "fail", ReadOnly: true})
	l.run = func(_ context.Context, c *mcpgw.Call) (json.RawMessage, error) {
		if c.Tool == "fail" {
			return nil, errors.New("it broke")
		}
		return mcpgw.TextResult("done"), nil
	}
	w, _ := labWorld(t, l, deeplinq.Config{Store: d}).delegated(nil, "lab:tools:read", "lab:tools:fail")
	for tool, eventType := range map[string]string{
		"lab.read": audit.ToolCall, "lab.fail": audit.ToolError, "lab.write": audit.PermissionDenied, "lab.missing": audit.PermissionDenied,
	} {
		d.slow.Store(true)
		reply := w.open(t.Context(), "1", "tools/call", callParams(tool, "{}"))
		receive(t, d.reached)
		select {
		case early := <-reply:
			t.Errorf("%s answered before its record was written: %s", tool, early)
		case <-time.After(30 * time.Millisecond):
		}
		d.proceed <- struct{}{}
		assert.NotEmpty(t, receive(t, reply))
		events := w.trail(tool)
		require.Len(t, events, 1, tool)
		assert.Equal(t, []string{eventType, harness.AdminEmail, "agent"}, []string{events[0].Type, events[0].User, events[0].Agent})
	}
}

func TestInvariant5NoResultWithoutARecord(t *testing.T) {
	t.Parallel()
	d, l := newDisk(t), newLab()
	w := labWorld(t, l, deeplinq.Config{Store: d})
	ready := func() int { return w.Do("GET", w.Gateway+"/ready", "", nil).Status }
	require.Equal(t, 200, ready())

	d.full.Store(true)
	r := w.call("lab.read", `{"q":"the result"}`)
	assert.Len(t, l.calls(), 1, "a plain read commits nothing first")
	assert.Equal(t, "-32000", r.Get("error.code"))
	assert.Equal(t, "Control plane unavailable. Failing closed for security.", r.Get("error.message"))
	assert.NotContains(t, string(r.Body), "the result")
	assert.NotContains(t, string(r.Body), "/secret/volume")

	for _, tool := range []string{"lab.read", "lab.write", "lab.missing"} {
		assert.Equal(t, "unavailable", refused(w.call(tool, "{}")), tool)
	}
	assert.Equal(t, "-31000", w.on(modern).call("lab.read", "{}").Get("error.code"))
	result, err := w.Engine.Call(t.Context(), w.token, "lab.read", nil)
	require.ErrorIs(t, err, authz.Unavailable)
	assert.Empty(t, result.JSON)
	assert.Len(t, l.calls(), 1, "nothing runs while the trail cannot be written")
	assert.Equal(t, 503, ready())

	d.full.Store(false)
	assert.Equal(t, "{}", w.text("lab.read", "{}"))
	assert.Equal(t, 200, ready())
}

func TestInvariant5AWriteIsRecordedBeforeItRuns(t *testing.T) {
	t.Parallel()
	d, l, g := newDisk(t), newLab(), newGate()
	l.run = func(ctx context.Context, c *mcpgw.Call) (json.RawMessage, error) { return g.wait(ctx, c.Arguments) }
	w := labWorld(t, l, deeplinq.Config{Store: d})

	d.full.Store(true)
	assert.Equal(t, "unavailable", refused(w.call("lab.write", "{}")))
	assert.Empty(t, l.calls(), "no start record, no call")
	d.full.Store(false)

	reply := w.open(t.Context(), "1", "tools/call", callParams("lab.write", `{"n":1}`))
	receive(t, g.entered)
	assert.Equal(t, []authz.Reason{authz.OutcomeUnknown}, w.reasons("lab.write"))
	g.release <- struct{}{}
	assert.Equal(t, "released", at(receive(t, reply), "result.content.0.text"))
	assert.Equal(t, []authz.Reason{""}, w.reasons("lab.write"), "the outcome takes the start record's place")

	reply = w.open(t.Context(), "2", "tools/call", callParams("lab.write", `{"n":2}`))
	receive(t, g.entered)
	d.full.Store(true)
	g.release <- struct{}{}
	assert.Equal(t, "unavailable", at(receive(t, reply), "error.data.reason"))
	d.full.Store(false)
	w.Restart()
	events := w.trail("lab.write")
	require.Len(t, events, 2)
	assert.Equal(t, authz.OutcomeUnknown, events[1].Reason)
	assert.JSONEq(t, `{"n":2}`, string(events[1].Arguments))
}

func TestInvariant5ACallerWhoLeavesHasOneEvent(t *testing.T) {
	t.Parallel()
	d, l := newDisk(t), newLab()
	l.run = func(ctx context.Context, c *mcpgw.Call) (json.RawMessage, error) {
		return newGate().wait(ctx, c.Arguments)
	}
	w := labWorld(t, l, deeplinq.Config{Store: d})
	ctx, leave := context.WithCancel(t.Context())
	d.slow.Store(true)
	reply := w.open(ctx, "1", "tools/call", callParams("lab.write", "{}"))
	receive(t, d.reached)
	leave()
	receive(t, reply)
	d.proceed <- struct{}{}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Equal(c, []authz.Reason{"cancelled"}, w.reasons("lab.write"))
	}, patience, 5*time.Millisecond)
}
