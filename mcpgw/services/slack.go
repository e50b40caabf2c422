package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

func slack() rest.Config {
	channel, cursor := id("channel", "Channel ID"), rest.Cursor("cursor")
	return rest.Config{
		Name: "slack", Title: "Slack", BaseURL: "https://slack.com/api", Form: true,
		Diagnose: diagnoseSlack, NextCursor: nextSlackPage,
		Tools: []rest.Tool{{
			Name: "search_messages", Description: "Search Slack messages across channels",
			Permission: "slack:messages:search", Scopes: []string{"search:read"},
			Route: "POST /search.messages", ReadOnly: true, Prepare: searchInChannel, Finish: keepToChannel,
			Params: []rest.Param{
				query("", "Search query"), optional("channel", "Channel ID to search in"),
				size("limit", "count", "Max results", 20, 100), pageNumber(),
			},
		}, {
			Name: "send_message", Description: "Send a message to a Slack channel",
			Permission: "slack:messages:send", Scopes: []string{"chat:write"},
			Route: "POST /chat.postMessage",
			// Slack would fetch a posted link, which is a way to carry data out.
			Fixed: rest.Args{"unfurl_links": false, "unfurl_media": false},
			Params: []rest.Param{
				channel,
				{Name: "text", Description: "Message text", Required: true, Min: 1, Max: 40_000},
				optional("thread_ts", "Thread timestamp for replies"),
			},
		}, {
			Name: "list_channels", Description: "List available Slack channels",
			Permission: "slack:channels:list", Scopes: []string{"channels:read", "groups:read", "im:read", "mpim:read"},
			Route: "POST /conversations.list", ReadOnly: true,
			Params: []rest.Param{
				{Name: "types", Description: "Channel types", Default: "public_channel", Max: 100},
				size("limit", "", "Max results", 100, 999), cursor,
			},
			Prepare: func(_ context.Context, c *rest.Call) error {
				c.Args["types"] = cmp.Or(strings.ReplaceAll(c.Args.String("types"), " ", ""), "public_channel")
				return nil
			},
		}, {
			Name: "get_channel_history", Description: "Get recent messages from a channel",
			Permission: "slack:channels:history", Scopes: []string{"channels:history", "groups:history", "im:history", "mpim:history"},
			Route: "POST /conversations.history", ReadOnly: true,
			Params: []rest.Param{channel, size("limit", "", "Max messages", 10, 999), cursor},
		}, {
			Name: "join_channel", Description: "Join a Slack channel",
			Permission: "slack:channels:join", Scopes: []string{"channels:join", "channels:write"},
			Route: "POST /conversations.join", Idempotent: true, Params: []rest.Param{channel},
		}, {
			Name: "post_reaction", Description: "Add a reaction emoji to a message",
			Permission: "slack:reactions:write", Scopes: []string{"reactions:write"},
			Route: "POST /reactions.add", Idempotent: true,
			Params: []rest.Param{channel, id("timestamp", "Message timestamp"), id("name", "Emoji name (without colons)")},
			Prepare: func(_ context.Context, c *rest.Call) error {
				c.Args["name"] = strings.Trim(c.Args.String("name"), ": ")
				return nil
			},
		}, {
			Name: "list_users", Description: "List users in Slack workspace",
			Permission: "slack:users:list", Scopes: []string{"users:read"},
			Route: "POST /users.list", ReadOnly: true,
			Params: []rest.Param{size("limit", "", "Max results", 100, 999), cursor},
		}},
	}
}

// diagnoseSlack reads the failures that Slack reports with status 200.
func diagnoseSlack(r *rest.Response) *rest.Error {
	if e := rest.Diagnose(r); e != nil {
		return e
	}
	var reply struct {
		OK     bool   `json:"ok"`
		Error  string `json:"error"`
		Needed string `json:"needed"`
	}
	if r.Decode(&reply) == nil && reply.OK {
		return nil
	}
	e := &rest.Error{Status: r.Status, Message: reply.Error, RetryAfter: r.RetryAfter()}
	switch reply.Error {
	case "invalid_auth", "not_authed", "token_expired", "token_revoked", "account_inactive":
		e.Kind = rest.BadCredential
	case "ratelimited", "rate_limited":
		e.Kind = rest.Throttled
	case "fatal_error", "internal_error", "service_unavailable", "":
		e.Kind = rest.Unavailable
	case "missing_scope":
		e.Message += ": the connection needs the scope " + reply.Needed
	}
	return e
}

func nextSlackPage(r *rest.Response) string {
	var search struct {
		Messages struct {
			Paging struct {
				Page  int `json:"page"`
				Pages int `json:"pages"`
			} `json:"paging"`
		} `json:"messages"`
	}
	const lastPage = 100 // a search goes no further
	if p := &search.Messages.Paging; r.Decode(&search) == nil && p.Page < min(p.Pages, lastPage) {
		return strconv.Itoa(p.Page + 1)
	}
	return r.String("response_metadata", "next_cursor")
}

var slackChannelID = regexp.MustCompile(`^[A-Z][A-Z0-9]+$`)

// searchInChannel moves the channel into the query, as Slack's search has no such parameter.
func searchInChannel(_ context.Context, c *rest.Call) error {
	if c.Note = c.Args.Take("channel"); c.Note == "" {
		return nil
	}
	if c.Note = strings.TrimSpace(c.Note); !slackChannelID.MatchString(c.Note) {
		return errors.New("channel must be an ID such as C024BE91L, which list_channels gives")
	}
	c.Args["query"] = fmt.Sprintf("in:<#%s> %s", c.Note, c.Args.String("query"))
	return nil
}

// keepToChannel makes a grant's limit on the channel hold even if the query names others.
func keepToChannel(c *rest.Call, r *rest.Response) ([]byte, error) {
	if c.Note == "" {
		return r.Body, nil
	}
	return editList(r.Body, func(matches []members) []members {
		return slices.DeleteFunc(matches, func(m members) bool { return stringAt(m["channel"], "id") != c.Note })
	}, "messages", "matches")
}
