package connect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/internal/egress"
)

const (
	providerTimeout = 20 * time.Second
	maxReply        = 256 << 10
)

var (
	errBadGrant  = errors.New("the code or refresh token is no longer good")
	errBadClient = errors.New("the client's credentials are wrong")
)

// errorCodes is read-only. Only these codes are repeated, since any other text from a provider
// could echo a secret.
var errorCodes = map[string]error{
	"invalid_grant": errBadGrant, "invalid_code": errBadGrant, "code_already_used": errBadGrant,
	"invalid_refresh_token": errBadGrant, "token_revoked": errBadGrant, "account_inactive": errBadGrant,
	"bad_verification_code": errBadGrant, "bad_refresh_token": errBadGrant,

	"invalid_client": errBadClient, "unauthorized_client": errBadClient, "invalid_client_id": errBadClient,
	"bad_client_secret": errBadClient, "incorrect_client_credentials": errBadClient,

	"invalid_request": nil, "invalid_scope": nil, "invalid_target": nil, "unsupported_grant_type": nil,
	"bad_redirect_uri": nil, "redirect_uri_mismatch": nil, "unverified_user_email": nil, "pkce_not_allowed": nil,
	"access_denied": nil, "ratelimited": nil, "server_error": nil, "temporarily_unavailable": nil,
}

// A providerError is a failure whose text is safe to show.
type providerError struct {
	text string
	kind error
}

func (e *providerError) Error() string { return e.text }
func (e *providerError) Unwrap() error { return e.kind }

// describe returns what a user may know about a failed call to a provider.
func describe(err error) string {
	if _, safe := errors.AsType[*providerError](err); safe {
		return err.Error()
	}
	return "the provider could not be reached"
}

// fields are a request's parameters. Empty ones are not sent.
type fields map[string]string

type request struct {
	method, url string
	fields      fields
	json        bool
	auth        string // how the client authenticates, if it does
	bearer      string
}

func (e *endpoint) post(url string, f fields) request {
	return request{method: http.MethodPost, url: url, fields: f, json: e.jsonBody, auth: e.AuthMethod}
}

func (e *endpoint) build(ctx context.Context, r request) (*http.Request, error) {
	if r.auth == authPost || r.auth == authNone {
		r.fields["client_id"] = e.ClientID
	}
	if r.auth == authPost {
		r.fields["client_secret"] = e.ClientSecret
	}
	maps.DeleteFunc(r.fields, func(_, value string) bool { return value == "" })
	contentType, body, err := r.encode()
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, r.method, r.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", contentType)
	req.Header.Set("Accept", "application/json") // or GitHub answers with a form
	for name, value := range e.headers {
		req.Header.Set(name, value)
	}
	switch {
	case r.bearer != "":
		req.Header.Set("Authorization", "Bearer "+r.bearer)
	case r.auth == authBasic && e.escapeBasic:
		req.SetBasicAuth(url.QueryEscape(e.ClientID), url.QueryEscape(e.ClientSecret))
	case r.auth == authBasic:
		req.SetBasicAuth(e.ClientID, e.ClientSecret)
	}
	return req, nil
}

func (r request) encode() (contentType string, body []byte, err error) {
	if r.json {
		body, err = json.Marshal(r.fields)
		return "application/json", body, err
	}
	form := make(url.Values)
	for name, value := range r.fields {
		form.Set(name, value)
	}
	return "application/x-www-form-urlencoded", []byte(form.Encode()), nil
}

// send is the one path to every provider. It decodes a successful reply into out, if that is set.
func (e *endpoint) send(ctx context.Context, r request, out any) error {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	req, err := e.build(ctx, r)
	if err != nil {
		return err
	}
	client := *e.client // a redirect would take the secrets in the body along
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	resp, err := client.Do(req)
	if err != nil {
		if err = errors.Unwrap(err); errors.Is(err, egress.ErrRefused) { // unwrapped, it has no URL
			return &providerError{text: err.Error()}
		}
		return fmt.Errorf("calling %s: %w", req.URL.Host, err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
	switch {
	case err != nil:
		return fmt.Errorf("reading the reply of %s: %w", req.URL.Host, err)
	case len(body) > maxReply:
		return &providerError{text: "the provider's reply is too large"}
	}
	if err := e.refusal(resp.StatusCode, body); err != nil {
		return err
	}
	if out != nil && json.Unmarshal(body, out) != nil {
		return &providerError{text: "the provider's reply is not the JSON that OAuth calls for"}
	}
	return nil
}

// refusal returns the error in a reply. Slack and GitHub send theirs with status 200.
func (e *endpoint) refusal(status int, body []byte) error {
	var reply struct {
		Error string `json:"error"`
	}
	if failed := json.Unmarshal(body, &reply) == nil && reply.Error != ""; !failed && status/100 == 2 {
		return nil
	}
	kind, known := errorCodes[reply.Error]
	switch {
	case !known || status >= 500 || status == http.StatusTooManyRequests:
		return &providerError{text: fmt.Sprintf("the provider answered with an error (HTTP %d)", status)}
	case errors.Is(kind, errBadClient) && e.setting != "":
		return &providerError{text: fmt.Sprintf("the provider answered %s; check client_id and client_secret under %s", reply.Error, e.setting)}
	case errors.Is(kind, errBadClient):
		kind = errBadGrant // the client is sealed with the connection, so only a new flow can mend it
	}
	return &providerError{text: "the provider answered " + reply.Error, kind: kind}
}
