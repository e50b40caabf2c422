package fakes

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Seeded Slack objects. There are three users and three public channels.
const (
	// SlackChannel has three messages that mention "launch". The newest holds Email and Phone.
	SlackChannel = "C024BE91L"
	// SlackTimestamp is that message's ts. Its digits pass the check that card numbers do.
	SlackTimestamp = "1776150846.000100"
	// SlackOtherChannel, which the user has not joined, has one such message.
	SlackOtherChannel = "C07RANDOM2"
	// SlackPrivateChannel cannot be joined.
	SlackPrivateChannel = "C09PRIVATE"
)

type slack struct {
	channels []object
	messages map[string][]object // newest first
	sent     int
}

// NewSlack returns Slack's Web API. Like the real one, it reports most failures with status 200.
func NewSlack(token string) *Server {
	message := func(ts, text string) object {
		return object{"type": "message", "user": "U01DANA", "ts": ts, "text": text}
	}
	k := &slack{
		channels: []object{
			{"id": SlackChannel, "name": "general", "is_private": false, "is_member": true},
			{"id": SlackOtherChannel, "name": "random", "is_private": false, "is_member": false},
			{"id": "C08DESIGN3", "name": "design", "is_private": false, "is_member": true},
			{"id": SlackPrivateChannel, "name": "board", "is_private": true, "is_member": true},
		},
		messages: map[string][]object{
			SlackChannel: {
				message(SlackTimestamp, "The launch is Friday. "+contact),
				message("1776150700.412309", "Is the launch on track?"),
				message("1776150555.000100", "Drafting the launch notes."),
			},
			SlackOtherChannel: {message("1776150001.000100", "Cake after the launch.")},
		},
	}
	users := []object{
		{"id": "U01DANA", "name": "dana", "profile": object{"email": Email, "phone": Phone}},
		{"id": "U02LEE", "name": "lee"}, {"id": "U03SAM", "name": "sam"},
	}
	s := &Server{token: token, refuse: slackRefusal, check: func(r *http.Request) *reply {
		if r.Header.Get("Content-Type") != "application/x-www-form-urlencoded" {
			return new(slackError("invalid_post_type"))
		}
		return nil
	}}
	s.handle("POST /api/search.messages", "query count page sort sort_dir highlight", k.search)
	s.handle("POST /api/conversations.list", "types limit cursor exclude_archived", k.list)
	s.handle("POST /api/chat.postMessage", "channel text thread_ts unfurl_links unfurl_media", k.in(k.post))
	s.handle("POST /api/reactions.add", "channel timestamp name", k.in(k.react))
	s.handle("POST /api/conversations.join", "channel", k.in(slackJoin))
	s.handle("POST /api/conversations.history", "channel limit cursor", k.in(func(r *request, _ object) reply {
		return slackList(r, "messages", k.messages[r.text("channel")])
	}))
	s.handle("POST /api/users.list", "limit cursor", func(r *request) reply {
		if r.text("limit") == "" {
			return slackError("limit_required")
		}
		return slackList(r, "members", users)
	})
	return s
}

func slackError(code string) reply { return ok(object{"ok": false, "error": code}) }

func slackRefusal(status int, message string) reply {
	switch status {
	case http.StatusBadRequest:
		return ok(object{"ok": false, "error": "invalid_arguments", "response_metadata": object{"messages": []string{message}}})
	case http.StatusUnauthorized:
		return slackError("invalid_auth")
	case http.StatusForbidden:
		return ok(object{"ok": false, "error": "missing_scope", "needed": "groups:read", "provided": "channels:read"})
	case http.StatusNotFound:
		return slackError("unknown_method")
	case http.StatusTooManyRequests:
		return reply{status: status, body: object{"ok": false, "error": "ratelimited"}}
	}
	return reply{status: status, body: object{"ok": false, "error": "internal_error"}}
}

func slackList(r *request, key string, items []object) reply {
	page, next := r.page(items, "cursor", r.number("limit", 100, 999))
	return ok(object{"ok": true, key: page, "response_metadata": object{"next_cursor": next}})
}

func (k *slack) in(then func(*request, object) reply) func(*request) reply {
	return func(r *request) reply {
		if channel := find(k.channels, "id", r.text("channel")); channel != nil {
			return then(r, channel)
		}
		return slackError("channel_not_found")
	}
}

func (k *slack) list(r *request) reply {
	types := strings.Split(r.text("types"), ",")
	for _, name := range types {
		if !slices.Contains([]string{"public_channel", "private_channel", "mpim", "im"}, name) {
			return slackError("invalid_types")
		}
	}
	return slackList(r, "channels", where(k.channels, func(c object) bool {
		return slices.Contains(types, map[any]string{false: "public_channel", true: "private_channel"}[c["is_private"]])
	}))
}

var slackIn = regexp.MustCompile(`in:<#\w+>`)

// search looks in every channel that an in: modifier names.
func (k *slack) search(r *request) reply {
	query := r.text("query")
	if query == "" {
		return slackError("no_query")
	}
	var matches []object
	for _, c := range k.channels {
		id := fmt.Sprint(c["id"])
		for _, m := range k.messages[id] {
			if (!slackIn.MatchString(query) || strings.Contains(query, "in:<#"+id+">")) &&
				mentions(m["text"], strings.TrimSpace(slackIn.ReplaceAllString(query, ""))) {
				matches = append(matches, object{"ts": m["ts"], "text": m["text"], "channel": object{"id": id, "name": c["name"]}})
			}
		}
	}
	count, page := r.number("count", 20, 100), r.number("page", 1, 100)
	return ok(object{"ok": true, "query": query, "messages": object{
		"total": len(matches), "matches": numbered(matches, page, count),
		"paging": object{"count": count, "total": len(matches), "page": page, "pages": (len(matches) + count - 1) / count},
	}})
}

func (k *slack) post(r *request, channel object) reply {
	id := r.text("channel")
	switch {
	case channel["is_member"] == false:
		return slackError("not_in_channel")
	case r.text("text") == "":
		return slackError("no_text")
	}
	k.sent++
	message := object{"type": "message", "user": "U01DANA", "ts": fmt.Sprintf("1776151000.%06d", k.sent), "text": r.text("text")}
	if thread := r.text("thread_ts"); thread != "" {
		message["thread_ts"] = thread
	} else {
		k.messages[id] = slices.Insert(k.messages[id], 0, message)
	}
	return ok(object{"ok": true, "channel": id, "ts": message["ts"], "message": message})
}

func slackJoin(_ *request, channel object) reply {
	if channel["is_private"] == true {
		return slackError("method_not_supported_for_channel_type")
	}
	channel["is_member"] = true
	return ok(object{"ok": true, "channel": channel})
}

var slackEmoji = regexp.MustCompile(`^[\w+-]+(::skin-tone-[2-6])?$`)

func (k *slack) react(r *request, _ object) reply {
	message, name := find(k.messages[r.text("channel")], "ts", r.text("timestamp")), r.text("name")
	reactions, _ := message["reactions"].([]object)
	switch {
	case message == nil:
		return slackError("message_not_found")
	case !slackEmoji.MatchString(name):
		return slackError("invalid_name")
	case find(reactions, "name", name) != nil:
		return slackError("already_reacted")
	}
	message["reactions"] = append(reactions, object{"name": name, "count": 1})
	return ok(object{"ok": true})
}
