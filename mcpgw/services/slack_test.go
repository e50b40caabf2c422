package services_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/mcpgw"
)

func TestSlackHistoryThenReaction(t *testing.T) {
	r := start(t, "slack")
	history := r.call("get_channel_history", args{"channel": fakes.SlackChannel}).masked(t)
	assert.NotContains(t, history.text, fakes.Email)
	reaction := args{"channel": fakes.SlackChannel, "timestamp": history.at("messages.0.ts"), "name": ":tada:"}
	r.call("post_reaction", reaction)
	assert.Equal(t, "tada", r.call("get_channel_history", args{"channel": fakes.SlackChannel}).at("messages.0.reactions.0.name"))
	r.refuses("post_reaction", reaction, "Slack: already_reacted")
}

func TestSlackSearchKeepsToItsChannel(t *testing.T) {
	r := start(t, "slack")
	for _, query := range []string{"launch", "in:<#" + fakes.SlackChannel + "> launch"} {
		found := r.call("search_messages", args{"query": query, "channel": fakes.SlackOtherChannel})
		assert.Len(t, found.at("messages.matches"), 1)
		assert.Equal(t, "Cake after the launch.", found.at("messages.matches.0.text"))
	}
	r.refuses("search_messages", args{"query": "launch", "channel": "#general"}, "must be an ID")
}

func TestSlackSend(t *testing.T) {
	r := start(t, "slack")
	message := args{"channel": fakes.SlackOtherChannel, "text": "Hello", "thread_ts": fakes.SlackTimestamp}
	r.refuses("send_message", message, "not_in_channel")
	r.call("join_channel", args{"channel": fakes.SlackOtherChannel})
	assert.Equal(t, fakes.SlackTimestamp, r.call("send_message", message).at("message.thread_ts"))
	assert.Contains(t, r.last().Body, "unfurl_links=false&unfurl_media=false")
	r.refuses("join_channel", args{"channel": fakes.SlackPrivateChannel}, "method_not_supported_for_channel_type")
}

func TestSlackChannelTypes(t *testing.T) {
	r := start(t, "slack")
	assert.Len(t, r.call("list_channels", args{"types": "public_channel, private_channel"}).at("channels"), 4)
	r.refuses("list_channels", args{"types": "secret"}, "invalid_types")
}

func TestSlackFailuresAtStatus200(t *testing.T) {
	r := start(t, "slack")
	for body, want := range map[string]error{
		`{"ok":false,"error":"token_expired"}`: mcpgw.ErrCredentialRejected,
		`{"ok":false,"error":"token_revoked"}`: mcpgw.ErrCredentialRejected,
		`{"ok":false,"error":"fatal_error"}`:   mcpgw.ErrOutcomeUnknown,
		`<html>`:                               mcpgw.ErrOutcomeUnknown,
		`{"ok":false,"error":"ratelimited"}`:   nil,
		`{"ok":false,"error":"is_archived"}`:   nil,
	} {
		r.Fail(fakes.Failure{Status: http.StatusOK, Body: body})
		_, err := r.try("send_message", args{"channel": fakes.SlackChannel, "text": "Hello"})
		assert.Error(t, err, body)
		for _, sentinel := range []error{mcpgw.ErrCredentialRejected, mcpgw.ErrOutcomeUnknown} {
			assert.Equal(t, errors.Is(want, sentinel), errors.Is(err, sentinel), body)
		}
	}
}
