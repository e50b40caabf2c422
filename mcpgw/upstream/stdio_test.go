package upstream_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

const kindVariable = "UPSTREAM_TEST_SERVER"

func spawn(t *testing.T, kind string, cfg upstream.StdioConfig) *upstream.Server {
	t.Helper()
	var err error
	cfg.Command, err = os.Executable()
	require.NoError(t, err)
	cfg.Env = map[string]string{kindVariable: kind, "TOKEN": "hunter2-hunter2", "GORACE": "atexit_sleep_ms=0"}
	s, err := upstream.NewStdio(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// scriptedServer speaks 2024-11-05, and kind says what it does with
// server/discover: "rejects", "ignores", "exits", or "answers" it instead.
func scriptedServer(kind string) {
	fmt.Println("starting up, on the wrong stream")
	fmt.Fprintln(os.Stderr, "my token is", os.Getenv("TOKEN"))
	in := bufio.NewScanner(os.Stdin)
	for in.Scan() {
		var m struct {
			ID     json.RawMessage
			Method string
			Params struct {
				Name      string
				Arguments json.RawMessage
			}
		}
		if json.Unmarshal(in.Bytes(), &m) != nil {
			return
		}
		reply := func(format string, args ...any) {
			fmt.Printf(`{"result":%s,"jsonrpc":"2.0","id":%s}`+"\r\n", fmt.Sprintf(format, args...), m.ID)
		}
		switch m.Method + " " + m.Params.Name {
		case "server/discover ", "initialize ":
			switch probe := m.Method != "initialize"; {
			case probe && kind == "answers":
				reply(`{"supportedVersions":["2026-07-28"]}`)
			case probe && kind == "exits":
				return
			case probe && kind == "rejects", kind == "answers":
				fmt.Printf(`{"id":%s,"error":{"code":-32601,"message":""}}`+"\n", m.ID)
			case !probe:
				reply(`{"protocolVersion":"2024-11-05"}`)
			}
		case "tools/list ":
			reply(`{"tools":[]}`)
		case "tools/call echo":
			reply("%s", m.Params.Arguments)
		case "tools/call self":
			dir, _ := os.Getwd()
			self, _ := json.Marshal(process{os.Getpid(), dir, os.Environ()})
			reply("%s", self)
		case "tools/call ping":
			fmt.Printf(`{"id":%s,"method":"ping"}`+"\n", m.ID)
			in.Scan()
			reply("%s", in.Text())
		case "tools/call progress":
			for i := range 500 {
				fmt.Printf(`{"method":"notifications/progress","params":{"progressToken":%s,"progress":%d}}`+"\n", m.ID, i)
			}
			reply("{}")
		case "tools/call duplicate":
			reply(`{"a":1,"a":2}`)
		case "tools/call endless":
			for chunk := bytes.Repeat([]byte("x"), 64<<10); ; {
				os.Stdout.Write(chunk)
			}
		case "tools/call crash":
			return
		case "tools/call freeze":
			signal.Ignore(syscall.SIGTERM)
			reply("{}")
			time.Sleep(patience)
		}
	}
}

type process struct {
	PID int
	Dir string
	Env []string
}

func self(t *testing.T, s *upstream.Server, user string) (p process) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(do(t, s, as(user, toolCall("self", `{}`)))), &p))
	return p
}

func (p process) gone() bool {
	found, err := os.FindProcess(p.PID)
	return err != nil || found.Signal(syscall.Signal(0)) != nil
}

func TestStdioFindsTheRevision(t *testing.T) {
	t.Parallel()
	for kind, want := range map[string]string{"answers": modern, "rejects": "2024-11-05", "ignores": "2024-11-05", "exits": "2024-11-05"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			snap, err := spawn(t, kind, upstream.StdioConfig{}).Snapshot(t.Context(), upstream.Identity{})
			require.NoError(t, err)
			assert.Equal(t, want, snap.Protocol)
		})
	}
}

type lockedBuffer struct {
	sync.Mutex
	text string
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	b.text += string(p)
	return len(p), nil
}

func (b *lockedBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.text
}

func TestStdioProcesses(t *testing.T) {
	t.Setenv("GATEWAY_SECRET", "x")
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	var log lockedBuffer
	s := spawn(t, "rejects", upstream.StdioConfig{
		Dir: dir, MaxSessions: 2, Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	ann, bob := self(t, s, "ann"), self(t, s, "bob")
	assert.NotEqual(t, ann.PID, bob.PID)
	assert.Equal(t, ann, self(t, s, "ann"))
	assert.Equal(t, dir, ann.Dir)
	assert.Contains(t, ann.Env, "PATH="+os.Getenv("PATH"))
	for _, v := range ann.Env {
		assert.Regexp(t, "^(PATH|HOME|TOKEN|GORACE|"+kindVariable+")=", v)
	}
	eventually(t, func() bool { return strings.Contains(log.String(), "my token is [REDACTED]") })

	_, err = try(t, s, as("ann", toolCall("crash", `{}`)))
	assert.ErrorIs(t, err, upstream.ErrOutcomeUnknown)
	restarted := self(t, s, "ann")
	assert.NotEqual(t, ann.PID, restarted.PID)

	self(t, s, "cy")
	eventually(t, bob.gone)
	require.NoError(t, s.Close())
	assert.True(t, restarted.gone())
}

func TestStdioMessages(t *testing.T) {
	t.Parallel()
	s := spawn(t, "rejects", upstream.StdioConfig{MaxReply: 1000})
	before := self(t, s, "")
	assert.Equal(t, `{  "n":9007199254740993, "s":"a\nb"}`, do(t, s, toolCall("echo", "{\r\n\"n\":9007199254740993,\n\"s\":\"a\\nb\"}")))
	assert.Contains(t, do(t, s, toolCall("ping", `{}`)), `"result":{}`)

	seen := 0
	req := toolCall("progress", `{}`)
	req.Progress = func(params json.RawMessage) {
		if seen == 0 {
			do(t, s, toolCall("echo", `{}`)) // a slow callback holds up no other call
		}
		assert.Contains(t, string(params), fmt.Sprintf(`"progress":%d}`, seen))
		seen++
	}
	do(t, s, req)
	assert.Equal(t, 500, seen)

	_, err := try(t, s, toolCall("echo", `{"s":"`+strings.Repeat("x", 1000)+`"}`))
	assert.ErrorIs(t, err, upstream.ErrTooLarge)
	_, err = try(t, s, toolCall("duplicate", `{}`))
	assert.ErrorContains(t, err, "not a valid JSON-RPC response")
	assert.Equal(t, before, self(t, s, ""), "the process survives both")

	_, err = try(t, s, toolCall("endless", `{}`))
	assert.ErrorIs(t, err, upstream.ErrTooLarge)
	assert.NotEqual(t, before.PID, self(t, s, "").PID)
	eventually(t, before.gone)
}

func TestStdioProcessThatStopsListening(t *testing.T) {
	t.Parallel()
	s := spawn(t, "rejects", upstream.StdioConfig{})
	p := self(t, s, "")
	do(t, s, toolCall("freeze", `{}`))
	for range 2 { // more than a pipe holds
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		_, err := s.Do(ctx, toolCall("echo", `"`+strings.Repeat("x", 200<<10)+`"`), nil)
		cancel()
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	}
	require.NoError(t, s.Close())
	assert.True(t, p.gone())
}

func TestStdioCommandIsMissing(t *testing.T) {
	s, err := upstream.NewStdio(upstream.StdioConfig{Command: filepath.Join(t.TempDir(), "missing")})
	require.NoError(t, err)
	_, err = try(t, s, keyed(""))
	assert.ErrorIs(t, err, upstream.ErrUnreachable)
	assert.ErrorIs(t, err, os.ErrNotExist)
}
