package main

import (
	"encoding/csv"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
)

func TestFollowShowsEachCallOnceWhenItEnds(t *testing.T) {
	g := newGate()
	w := newWorld(t, g.tool())
	w.ok("agent", "create", "bot", "--grant", "mcp/up/*", "--auto")
	w.ok("call", "up__echo", `{"n":1}`)
	_, _, next := w.start("audit", "tail", "-f", "--type", "mcp_tool_call", "--json")
	assert.Contains(t, next(), `{"n":1}`)

	_, _, result := w.start("call", "up__wait")
	<-g.entered
	w.ok("call", "up__echo", `{"n":2}`)
	assert.Contains(t, next(), `{"n":2}`)
	assert.Regexp(t, `{"n":1}.*\n.*{"n":2}.*\n.*outcome_unknown.*\n$`, w.ok("audit", "export", "--type", "mcp_tool_call"))

	g.release <- struct{}{}
	assert.Equal(t, "released", result())
	assert.Regexp(t, `mcp/up/wait.*"success":true`, next())
	w.ok("call", "up__echo", `{"n":3}`)
	assert.Contains(t, next(), `{"n":3}`)
}

func TestFollowWaitsOutAnOutage(t *testing.T) {
	w := newWorld(t)
	var down atomic.Bool
	dropped := make(chan struct{}, 100)
	front := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if down.Load() {
			dropped <- struct{}{}
			panic(http.ErrAbortHandler)
		}
		w.Engine.API().ServeHTTP(rw, r)
	}))
	t.Cleanup(front.Close)
	follower := newTerminal(t, front.URL)
	follower.piping(w.Admin).ok("login", "--token")
	w.NewAgent(w.Admin, "before")
	_, _, next := follower.start("audit", "tail", "-f", "--type", "agent_created", "--json")
	assert.Contains(t, next(), `"before"`)
	down.Store(true)
	<-dropped
	w.NewAgent(w.Admin, "during")
	down.Store(false)
	assert.Contains(t, next(), `"during"`)
}

func TestCSVHasNoFormulas(t *testing.T) {
	w := newWorld(t)
	cells := [][2]string{
		{"=1+1", "'=1+1"}, {"+1", "'+1"}, {"-1", "'-1"}, {" @SUM(A1)", "' @SUM(A1)"}, {"＝1", "'＝1"},
		{"\t=1", `\u0009=1`}, {"a;=1", "a;'=1"}, {"a,\"b\"\n=1", `a,"b"\u000a=1`},
	}
	for _, cell := range cells {
		w.Do("POST", "/api/v1/audit/events", harness.InternalToken, harness.J{"event_type": "note", "tool": cell[0]}).Want(200)
	}
	rows, err := csv.NewReader(strings.NewReader(w.ok("audit", "export", "--format", "csv", "--type", "note"))).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 1+len(cells))
	assert.Equal(t, "tool", rows[0][6])
	for i, cell := range cells {
		assert.Equal(t, cell[1], rows[1+i][6])
	}
	assert.Empty(t, w.ok("audit", "export", "--until", "2001-01-01T00:00:00Z"))
	w.fails(exitUsage, "audit", "export", "--since", "yesterday")
}
