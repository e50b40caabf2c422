package rest

import (
	"bytes"
	"errors"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Response is a provider's whole reply.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// Decode reads the body as JSON into out. Names are case-sensitive. Broken Unicode, which
// providers produce when they shorten a text inside an emoji, becomes U+FFFD.
func (r *Response) Decode(out any) error {
	return json.Unmarshal(r.Body, out, jsontext.AllowInvalidUTF8(true))
}

// String returns the string that a path of member names leads to in the body, or else "".
func (r *Response) String(path ...string) string {
	at := Response{Body: r.Body}
	for _, name := range path {
		var members map[string]jsontext.Value
		if at.Decode(&members) != nil {
			return ""
		}
		at.Body = members[name]
	}
	var s string
	if at.Decode(&s) != nil {
		return ""
	}
	return s
}

// result returns the compact JSON that the agent is given.
func (s *Service) result(tool *Tool, call *Call, response *Response) (body jsontext.Value, err error) {
	paged := s.config.NextCursor != nil && slices.ContainsFunc(tool.Params, func(p Param) bool { return p.Name == cursorName })
	var next *string
	if paged {
		if cursor := s.config.NextCursor(response); cursor != "" {
			next = &cursor
		}
	}
	body = response.Body
	if tool.Finish != nil {
		if body, err = tool.Finish(call, response); err != nil {
			return nil, err
		}
	}
	if len(bytes.TrimSpace(body)) == 0 {
		body = []byte("{}")
	}
	if body.Format(jsontext.AllowInvalidUTF8(true)) != nil {
		return nil, errors.New("it is not JSON")
	}
	if !paged {
		return body, nil
	}

	page := map[string]jsontext.Value{}
	if body.Kind() != '{' {
		page["items"] = body
	} else if err := json.Unmarshal(body, &page); err != nil {
		return nil, err
	}
	if page["next_cursor"], err = json.Marshal(next); err != nil {
		return nil, err
	}
	return json.Marshal(page, json.Deterministic(true))
}
