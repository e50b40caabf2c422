package mcpgw_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// secondProcess names the variable that makes the test binary a replica on the given directory.
const secondProcess = "MCPGW_TEST_REPLICA"

func TestMain(m *testing.M) {
	if dir := os.Getenv(secondProcess); dir == "" {
		m.Run()
	} else if err := runReplica(deeplinq.Config{Dir: dir, PublicURL: os.Args[1], GatewayURL: os.Args[2], Backends: []mcpgw.ToolBackend{newLab()}}); err != nil {
		log.Fatal(err)
	}
}

// runReplica prints its gateway's URL, and writes to the store until its input ends.
func runReplica(cfg deeplinq.Config) error {
	engine, err := deeplinq.Open(context.Background(), cfg)
	if err != nil {
		return err
	}
	server := httptest.NewServer(engine.GatewayAPI())
	defer server.Close()
	fmt.Println(server.URL)
	done := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(done)
	}()
	for {
		if _, err := engine.Delegate(context.Background(), deeplinq.Grant{User: "busy", Agent: "busy", Permissions: []deeplinq.Permission{"lab:*"}}); err != nil {
			return err
		}
		select {
		case <-done:
			return engine.Close()
		default:
		}
	}
}

func TestInvariant3ABudgetIsExactAcrossProcesses(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	w, _ := labWorld(t, newLab(), deeplinq.Config{Dir: dir}).delegated(J{"max_usage": 10}, "lab:*")

	cmd := exec.CommandContext(t.Context(), os.Args[0], w.API, w.Gateway)
	cmd.Env, cmd.Stderr = append(os.Environ(), secondProcess+"="+dir), os.Stderr
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	url, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)

	var replies []<-chan string
	for _, gateway := range []string{w.Gateway, strings.TrimSpace(url)} {
		w.Gateway = gateway
		for range 25 {
			replies = append(replies, w.open(t.Context(), "1", "tools/call", callParams("lab.write", "{}")))
		}
	}
	outcomes := map[string]int{}
	for _, reply := range replies {
		text := receive(t, reply)
		outcomes[at(text, "result.content.0.text")+at(text, "error.data.reason")]++
	}
	assert.Equal(t, map[string]int{"{}": 10, "budget_spent": 40}, outcomes)
	require.NoError(t, input.Close())
	require.NoError(t, cmd.Wait(), "the other process met no lock error either")
	assert.Len(t, w.trail("lab.write"), 50)
}

func TestInvariant2ReplicasShareHandshakesAndRevocations(t *testing.T) {
	t.Parallel()
	a := labWorld(t, newLab(), deeplinq.Config{})
	b := a
	b.Deployment = a.Replica()
	a.token = a.Verify(a.agent, nil).Get("access_token")
	b.token = a.token
	require.Equal(t, "session_required", refused(b.call("lab.read", "{}")))
	a.Initialize(a.token)
	b.text("lab.read", "{}")

	require.NoError(t, a.Engine.Revoke(t.Context(), a.token))
	revoked := time.Now()
	assert.Equal(t, "revoked", refused(a.call("lab.read", "{}")))
	for sent := time.Now(); refused(b.call("lab.read", "{}")) != "revoked"; sent = time.Now() {
		require.Less(t, sent.Sub(revoked), time.Second, "a call that was sent this late was not refused")
		time.Sleep(20 * time.Millisecond)
	}
}
