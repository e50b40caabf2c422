package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

func hinted(name, hint string, h mcpmock.Handler) mcpmock.Tool {
	return mcpmock.Tool{JSON: `{"name":"` + name + `","inputSchema":{"type":"object"},"annotations":{"` + hint + `":true}}`, Handler: h}
}

// inTurn serves each call with the next handler, and echoes when they run out.
func inTurn(handlers ...mcpmock.Handler) mcpmock.Handler {
	var calls atomic.Int32
	return func(ctx context.Context, c *mcpmock.Call) (json.RawMessage, error) {
		if i := int(calls.Add(1)) - 1; i < len(handlers) {
			return handlers[i](ctx, c)
		}
		return mcpmock.Echo(ctx, c)
	}
}

func failing(err error) mcpmock.Handler {
	return func(context.Context, *mcpmock.Call) (json.RawMessage, error) { return nil, err }
}

var turnedAway = failing(&mcpmock.Error{Code: -32602, Message: "Not now"})

func TestTheKeyDerivesFromTheRunTheNameAndTheTool(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(auto(note), auto(search))
	task := w.task(token, "mcp:crm:note")
	for _, r := range []Reply{
		step(&w.Client, token, "a", note, J{}),
		step(&w.Client, token, "b", note, J{}),
		step(&w.Client, token, "a", search, J{}),
		step(&w.Client, task, "a", note, J{}),
		step(&w.Client, w.task(token, "mcp:crm:note"), "a", note, J{}),
		step(&w.Client, w.delegate(nil, "mcp:crm:note"), "a", note, J{}),
		w.Call(token, note, J{}),
		w.Call(token, note, J{}),
	} {
		ran(t, r)
	}
	keys := map[string]bool{}
	for _, call := range w.received() {
		assert.Equal(t, call.ID, call.Meta[stepMeta])
		keys[string(call.ID)] = true
	}
	assert.Len(t, keys, 8)
}

func TestAFinishedStepIsReplayed(t *testing.T) {
	w := start(t, deeplinq.Config{})
	w.grant(auto(note))
	token := w.delegate(J{"max_usage": 2}, "mcp:crm:note")
	arguments := J{"id": 9007199254740993, "to": fakes.Email}
	first := step(&w.Client, token, "a", note, arguments)
	assert.Equal(t, `{"id":9007199254740993,"to":"[EMAIL REDACTED]"}`, ran(t, first))

	w.Restart()
	for range 3 {
		assert.Equal(t, first.Body, step(&w.Client, token, "a", "crm__note", arguments).Body)
	}
	assert.Equal(t, "true", events(&w.Client, "limit=1").Get("events.0.extra_data.replayed"))
	refused(t, step(&w.Client, token, "a", note, J{"id": 9007199254740992, "to": fakes.Email}), "idempotency_conflict")
	ran(t, step(&w.Client, token, "b", note, J{})) // neither replays nor refusals spent anything
	refused(t, step(&w.Client, token, "c", note, J{}), "budget_spent")
	assert.Equal(t, ran(t, first), deeplinq.Text(w.Engine.CallStep(t.Context(), token, "a", note, arguments)))
	refused(t, step(&w.Client, token, strings.Repeat("k", 257), note, J{}), "invalid_arguments")

	w.patch(J{"status": "disabled"})
	refused(t, step(&w.Client, token, "a", note, arguments), "unknown_tool")
	assert.Len(t, w.received(), 2)
}

func TestTheLargestResultIsReplayed(t *testing.T) {
	text := strings.Repeat("word ", 800_000)
	w := start(t, deeplinq.Config{}, mcpmock.Named("note", mcpmock.Result(string(mcpmock.Text(text)))))
	token := w.grant(auto(note))
	for range 2 {
		result, err := w.Engine.CallStep(t.Context(), token, "a", note, nil)
		require.NoError(t, err)
		assert.Greater(t, len(result.JSON), len(text))
	}
	assert.Len(t, w.received(), 1)
}

func TestAnApprovedStepIsReplayedWithoutAskingAgain(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(ask(note))
	id := held(t, step(&w.Client, token, "a", note, J{}))
	w.act(w.alice, "approve", id).Want(200)
	w.act(token, "resume", id).Want(200)
	w.act(token, "resume", id).Want(200)
	ran(t, step(&w.Client, token, "a", note, J{}))
	held(t, step(&w.Client, token, "b", note, J{}))
	assert.Len(t, w.received(), 1)
}

func TestAStepThatMayHaveRunIsNotSentAgain(t *testing.T) {
	names := []string{"dropped", "crashed", "oversized", "garbled", "read"}
	w := start(t, deeplinq.Config{MaxResult: 4096},
		mcpmock.Named("dropped", mcpmock.Drop),
		mcpmock.Named("crashed", failing(errors.New("the database went away"))),
		mcpmock.Named("oversized", mcpmock.Result(string(mcpmock.Text(strings.Repeat("x", 10_000))))),
		mcpmock.Named("garbled", mcpmock.Result(`{"content":[],"content":[]}`)),
		hinted("read", "readOnlyHint", mcpmock.Drop),
	)
	for _, name := range names {
		tool, before := "mcp/crm/"+name, len(w.received())
		token := w.grant(auto(tool))
		assert.False(t, succeeded(step(&w.Client, token, "a", tool, J{})), name)
		assert.Equal(t, "outcome_unknown", events(&w.Client, "limit=1").Get("events.0.reason"), name)
		assert.Equal(t, "outcome_unknown", refusal(step(&w.Client, token, "a", tool, J{}), "reason"), name)
		assert.Len(t, w.received()[before:], 1, name)
	}
}

func TestAStepThatTimedOutIsNotRunAgain(t *testing.T) {
	var runs atomic.Int32
	slow := deeplinq.Func("app.slow", "Waits", func(ctx context.Context, _ struct{}) (string, error) {
		runs.Add(1)
		<-ctx.Done()
		return "", ctx.Err()
	})
	w := start(t, deeplinq.Config{CallTimeout: 10 * time.Millisecond, Tools: []deeplinq.FuncTool{slow}})
	token := w.grant(auto("app.slow"))
	refused(t, step(&w.Client, token, "a", "app.slow", J{}), "timeout")
	refused(t, step(&w.Client, token, "a", "app.slow", J{}), "outcome_unknown")
	assert.EqualValues(t, 1, runs.Load())
}

func TestAServiceWriteIsRetriedOnlyIfItWasTurnedAway(t *testing.T) {
	slack := fakes.NewSlack("slack-token")
	w := start(t, deeplinq.Config{Services: &deeplinq.Services{URLs: map[string]string{"slack": serve(t, slack)}}})
	w.Connect(w.alice, "slack", "slack-token", "chat:write")
	token := w.grant(auto("slack.send_message"))
	slack.Fail(fakes.Failure{Status: http.StatusTooManyRequests}, fakes.Failure{Drop: true})
	for _, reason := range []string{"backend_error", "outcome_unknown", "outcome_unknown"} {
		refused(t, step(&w.Client, token, "a", "slack.send_message", J{"channel": fakes.SlackChannel, "text": "hi"}), reason)
	}
	assert.Len(t, slack.Requests(), 2)
}

func TestRetriesKeepTheKeyAndSuffixTheID(t *testing.T) {
	w := start(t, deeplinq.Config{}, hinted("search", "idempotentHint", inTurn(mcpmock.Drop, mcpmock.Drop)), mcpmock.Named("note", inTurn(turnedAway)))
	token := w.grant(auto(note), auto(search))
	refused(t, step(&w.Client, token, "a", search, J{}), "outcome_unknown")
	assert.Equal(t, "Not now", step(&w.Client, token, "a", note, J{}).Get("error.message"))
	w.Restart()
	token = w.Token(w.agent, nil)
	ran(t, step(&w.Client, token, "a", search, J{}))
	ran(t, step(&w.Client, token, "a", note, J{}))

	keys, suffixes := map[string]string{}, map[string][]string{}
	for _, call := range w.received() {
		if keys[call.Name] == "" {
			keys[call.Name] = string(call.Meta[stepMeta])
		}
		assert.Equal(t, keys[call.Name], string(call.Meta[stepMeta]))
		suffixes[call.Name] = append(suffixes[call.Name], strings.TrimPrefix(strings.Trim(string(call.ID), `"`), strings.Trim(keys[call.Name], `"`)))
	}
	for name, tries := range map[string]int{"search": 3, "note": 2} {
		require.Len(t, suffixes[name], tries)
		assert.Empty(t, suffixes[name][0])
		for _, suffix := range suffixes[name][1:] {
			assert.Regexp(t, `^\.\d+$`, suffix)
		}
	}
}

func TestACleanFailureDoesNotEraseAnEarlierDoubt(t *testing.T) {
	w := start(t, deeplinq.Config{}, hinted("note", "idempotentHint", inTurn(mcpmock.Drop, mcpmock.Drop, turnedAway)))
	token := w.grant(auto(note))
	refused(t, step(&w.Client, token, "a", note, J{}), "outcome_unknown")
	assert.Equal(t, "Not now", step(&w.Client, token, "a", note, J{}).Get("error.message"))
	w.sync(mcpmock.Named("note", nil)) // the server withdraws its hint
	refused(t, step(&w.Client, w.grant(auto(note)), "a", note, J{}), "outcome_unknown")
}

func TestConcurrentRepeatsOfAStepRunItOnce(t *testing.T) {
	w := start(t, deeplinq.Config{})
	token := w.grant(auto(note))
	replicas := []*harness.Deployment{w.Deployment, w.Replica()}
	replies := together(func(i int) Reply { return step(&replicas[i%2].Client, token, "a", note, J{}) })
	assert.Positive(t, successes(replies))
	for _, r := range replies {
		if !succeeded(r) {
			refused(t, r, "outcome_unknown")
		}
	}
	ran(t, step(&w.Client, token, "a", note, J{}))
	assert.Len(t, w.received(), 1)
	assert.Equal(t, "21", events(&w.Client, "tool="+note).Get("total"))
}

func TestEveryRepeatOfAContendedStepIsRecorded(t *testing.T) {
	const repeats = 100
	var arrived sync.WaitGroup
	release := make(chan struct{})
	w := start(t, deeplinq.Config{}, hinted("note", "idempotentHint", func(ctx context.Context, c *mcpmock.Call) (json.RawMessage, error) {
		arrived.Done()
		<-release
		return turnedAway(ctx, c)
	}))
	token := w.grant(auto(note))
	var all sync.WaitGroup
	for range repeats {
		arrived.Add(1)
		all.Go(func() {
			assert.Equal(t, "Error: Not now", deeplinq.Text(w.Engine.CallStep(t.Context(), token, "a", note, nil)))
		})
		arrived.Wait()
	}
	close(release) // they all finish at once
	all.Wait()
	assert.Len(t, events(&w.Client, "event_type=tool_error&limit=1000").Each("events", "id"), repeats)
}
