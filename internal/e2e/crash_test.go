package e2e_test

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/internal/serverproc"
)

func TestAKilledServerRunsAnApprovedCallAtMostOnce(t *testing.T) {
	t.Parallel()
	binary, err := serverproc.Build(t.TempDir())
	require.NoError(t, err)
	arrived := make(chan struct{}, 100)
	crm := mcpmock.New(mcpmock.Config{Tools: []mcpmock.Tool{
		mcpmock.Named("note", nil),
		mcpmock.Named("pay", func(ctx context.Context, _ *mcpmock.Call) (json.RawMessage, error) {
			arrived <- struct{}{}
			<-ctx.Done()
			return nil, ctx.Err()
		}),
	}})
	url, dir := serve(t, crm), t.TempDir()
	c, process := harness.Run(t, binary, dir)
	killAndRestart := func() {
		require.Error(t, process.Stop(os.Kill))
		c, process = harness.Run(t, binary, dir)
	}
	approve := func(r Reply) string {
		return c.Do("POST", "/v1/approvals/"+held(t, r)+"/approve", c.Admin, nil).Want(200).Get("id")
	}
	const pay = "mcp/crm/pay"
	c.AddServer("crm", url, nil)
	agent := c.NewAgent(c.Admin, "assistant")
	c.Do("PUT", "/v1/agents/assistant/tools", c.Admin, J{"tools": []J{ask(note), ask(pay)}}).Want(200)
	token := c.Token(agent, nil)

	// Between the approval and the call. The port, and so the token's audience, changes at each start.
	first := approve(c.Call(token, note, J{}))
	killAndRestart()
	token = c.Token(agent, nil)
	assert.Equal(t, 1, successes(together(func(int) Reply { return c.Call(token, note, J{}) })))

	// In the middle of two calls, one of them a named step.
	plain, named := approve(c.Call(token, pay, J{"n": 1})), approve(step(c, token, "payroll", pay, J{"n": 2}))
	cutOff := make(chan error)
	for _, id := range []string{plain, named} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.API+"/v1/approvals/"+id+"/resume", nil)
		require.NoError(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		go func() {
			resp, err := http.DefaultTransport.RoundTrip(req)
			if err == nil {
				resp.Body.Close()
			}
			cutOff <- err
		}()
		select {
		case <-arrived:
		case err := <-cutOff:
			t.Fatalf("the call ended before it reached the tool: %v", err)
		}
	}
	killAndRestart()
	require.Error(t, <-cutOff)
	require.Error(t, <-cutOff)

	trail := events(c, "event_type=mcp_tool_call&tool="+pay)
	assert.Equal(t, []string{"outcome_unknown", "outcome_unknown"}, trail.Each("events", "reason"))
	assert.Equal(t, []string{"false", "false"}, trail.Each("events", "success"))
	assert.ElementsMatch(t, []string{plain, named}, trail.Each("events", "approval_id"))

	token = c.Token(agent, nil)
	c.Do("POST", "/v1/approvals/"+first+"/resume", token, nil).Want(409)
	c.Do("POST", "/v1/approvals/"+plain+"/resume", token, nil).Want(409)
	assert.NotEqual(t, plain, held(t, c.Call(token, pay, J{"n": 1})))
	refused(t, c.Call(token, "deeplinq.resume_approval", J{"approval_id": named}), "outcome_unknown")
	refused(t, step(c, token, "payroll", pay, J{"n": 2}), "outcome_unknown")
	assert.Len(t, crm.Calls("tools/call"), 3)
}
