package services_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/internal/fakes"
)

func TestGmailSearchThenRead(t *testing.T) {
	r := start(t, "gmail")
	id := r.call("search_messages", args{"query": "invoice"}).masked(t).at("messages.0.id")
	for format, at := range map[string]string{"full": "payload.parts.0.parts.0.body.text", "raw": "raw"} {
		message := r.call("read_message", args{"message_id": id, "format": format}).masked(t)
		assert.Contains(t, message.at(at), "Café invoice attached. Reach Dana at [EMAIL REDACTED] or call [PHONE REDACTED].")
		assert.Contains(t, message.text, "[binary content omitted]")
		assert.NotContains(t, message.text, `"data"`)
	}
	assert.Equal(t, "ANGjdJ8w", r.call("read_message", args{"message_id": id}).at("payload.parts.2.body.attachmentId"))
	assert.Equal(t, "Your invoice", r.call("read_message", args{"message_id": id, "format": "metadata"}).at("payload.headers.1.value"))
	assert.Nil(t, r.call("read_message", args{"message_id": id, "format": "minimal"}).at("payload"))
}

func TestGmailLabels(t *testing.T) {
	r := start(t, "gmail")
	assert.Len(t, r.call("list_messages", args{"label_ids": []string{"INBOX", "UNREAD"}}).at("messages"), 1)
	assert.JSONEq(t, `{"resultSizeEstimate":0,"next_cursor":null}`, r.call("list_messages", args{"label_ids": []string{"INBOX", "SENT"}}).text)
	r.refuses("list_messages", args{"label_ids": []string{"Nope"}}, "Invalid label: Nope")
}

func TestMailDecoding(t *testing.T) {
	const omitted = "too deeply nested content omitted"
	in := func(charset, body string) string {
		return "Content-Type: text/plain; charset=" + charset + "\n\n" + body
	}
	r := start(t, "gmail")
	for name, c := range map[string]struct{ raw, want string }{
		"quoted-printable": {"Content-Transfer-Encoding: Quoted-Printable\n\ndana=40exam=\nple.com", "dana@example.com"},
		"encoded words":    {"Subject: =?utf-8?B?ZGFuYUBleGFtcGxlLmNvbQ==?= =?koi8-r?Q?_=C4=C1?=\n\n", "Subject: dana@example.com да"},
		"Shift JIS":        {in("Shift_JIS", "\x93\xfa\x96\x7b"), "日本"},
		"ISO-2022-JP":      {in("iso-2022-jp", "\x1b$BF|K\\\x1b(B"), "日本"},
		"UTF-16":           {in("utf-16le", "a\x00@\x00b\x00"), "a@b"},
		"byte order mark":  {"A: b\n\n\xfe\xff\x00a\x00@\x00b", "a@b"},
		"stale label":      {in("iso-8859-1", "Café"), "Café"},
		"unknown label":    {in("x-unknown", "Caf\xe9"), "Café"},
		"forwarded":        {"Content-Type: message/rfc822\n\nContent-Transfer-Encoding: base64\n\nYUBi", "a@b"},
		"cut short":        {"Content-Type: multipart/mixed; boundary=b\n\n--b\n\nkept", "kept"},
		"bad base64":       {"Content-Transfer-Encoding: base64\n\nYUBi!", omitted},
		"no boundary":      {"Content-Type: multipart/mixed\n\nYUBi", omitted},
		"not mail":         {"YUBi\n", omitted},
		"endless nesting":  {strings.Repeat("Content-Type: message/rfc822\n\n", 5000), omitted},
	} {
		r.Fail(fakes.Failure{Status: http.StatusOK, Body: fmt.Sprintf(`{"raw":%q}`, base64.URLEncoding.EncodeToString([]byte(c.raw)))})
		assert.Contains(t, r.call("read_message", args{"message_id": "1", "format": "raw"}).at("raw"), c.want, name)
	}
}
