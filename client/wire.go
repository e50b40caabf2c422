package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

const (
	// protocolVersion is an MCP revision in which the gateway needs no handshake, and holds a
	// call for approval without asking the client to open a link.
	protocolVersion = "2025-06-18"
	maxReply        = 64 << 20
)

// rest makes an authenticated request to the control plane.
func (s *Session) rest(ctx context.Context, method, path string, in, out any) error {
	return exchange(ctx, s.HTTPClient(), method, s.api+path, in, out)
}

// segment keeps an id, which may come from a model, from changing the route.
func segment(id string) string {
	if id = strings.TrimSpace(id); strings.Trim(id, ".") == "" {
		return "-" // which names nothing
	}
	return url.PathEscape(id)
}

// exchange sends in and decodes a successful reply into out. Either may be nil.
func exchange(ctx context.Context, client *http.Client, method, target string, in, out any) error {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return authz.Errorf(authz.ErrInvalid, "The request cannot be written as JSON: %v", err)
		}
	}
	r, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Accept", "application/json")
	r.Header.Set("MCP-Protocol-Version", protocolVersion)
	resp, err := client.Do(r)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxReply))
	switch {
	case err != nil:
	case resp.StatusCode >= http.StatusMultipleChoices:
		return failureOf(resp, reply)
	case out != nil:
		err = json.Unmarshal(reply, out)
	}
	if err != nil {
		return fmt.Errorf("reading the reply to %s %s: %w", method, target, err)
	}
	return nil
}

// failureOf turns an unsuccessful reply back into the error that the server had.
func failureOf(resp *http.Response, reply []byte) error {
	detail := jsonx.Get(reply, "detail")
	if refusal := refusalIn(detail); refusal != nil {
		return refusal
	}
	var excess struct {
		Invalid []authz.Permission `json:"invalid_permissions"`
		Allowed []authz.Permission `json:"allowed_permissions"`
	}
	if json.Unmarshal(detail, &excess) == nil && excess.Invalid != nil {
		return &authz.ExcessError{Invalid: excess.Invalid, Allowed: excess.Allowed}
	}
	for _, member := range [][]byte{jsonx.Get(reply, "error"), detail} {
		if failure := new(RPCError); json.Unmarshal(member, failure) == nil && failure.Code != 0 {
			return rpcFailure(failure)
		}
	}
	message := string(jsonx.Unquote(detail))
	if kind := kindOf(resp.StatusCode); kind != nil && message != "" {
		return &authz.Error{Kind: kind, Message: message}
	}
	// Whatever answered may not be Deeplinq, so its words are not passed on.
	return errors.New("the server answered " + resp.Status)
}

func kindOf(status int) error {
	switch status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		return authz.ErrMalformed
	case http.StatusUnauthorized:
		return authz.ErrUnauthenticated
	case http.StatusForbidden:
		return authz.ErrForbidden
	case http.StatusNotFound:
		return authz.ErrNotFound
	case http.StatusConflict:
		return authz.ErrConflict
	case http.StatusUnprocessableEntity:
		return authz.ErrInvalid
	case http.StatusTooManyRequests:
		return authz.ErrThrottled
	case http.StatusBadGateway:
		return authz.ErrUpstream
	case http.StatusServiceUnavailable:
		return authz.ErrUnavailable
	}
	return nil
}

func rpcFailure(failure *RPCError) error {
	if refusal := refusalIn(failure.Data); refusal != nil {
		return refusal
	}
	return failure
}

// refusalIn returns the refusal that raw explains, or nil. The gateway also explains the failures
// of calls that it did run, but those have only a reason and a message.
func refusalIn(raw []byte) *authz.Refusal {
	var e authz.Explanation
	if json.Unmarshal(raw, &e) != nil || e.Reason == "" || jsonx.Get(raw, "allowed") == nil || e.Permission == "" && e.Grant == "" && e.Detail == "" {
		return nil //nolint:nilerr // what does not decode is no refusal
	}
	return e.Refusal()
}
