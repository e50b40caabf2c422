package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// The text of an error from this package never holds a credential, a header
// value, the URL's path or query, or part of a reply.
var (
	// ErrUnreachable means that the request was certainly not executed.
	ErrUnreachable = errors.New("the MCP server did not receive or accept the request")
	// ErrOutcomeUnknown means that the request may have been executed.
	ErrOutcomeUnknown = errors.New("the outcome of the request to the MCP server is unknown")
	// ErrTooLarge means that the server answered with more than the limit.
	ErrTooLarge = errors.New("the MCP server's reply is too large")
)

var (
	errMalformed = errors.New("its reply is not a valid JSON-RPC response")
	errClosed    = errors.New("the client is closed")
)

// RPCError is a JSON-RPC error as the server sent it. Message and Data are
// untrusted and may echo a credential, so Error quotes neither.
type RPCError struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

func (e *RPCError) Error() string {
	return fmt.Sprintf("the MCP server answered with JSON-RPC error %d", e.Code)
}

// AuthError reports a 401, or a 403 that carries a challenge (which asks for
// more scopes). The request was not executed.
type AuthError struct {
	Status int
	// Challenge is the WWW-Authenticate header.
	Challenge string
}

func (e *AuthError) Error() string {
	return fmt.Sprintf("the MCP server refused the credential (HTTP %d)", e.Status)
}

// failure gives a cause its kind: ErrUnreachable or ErrOutcomeUnknown.
type failure struct{ kind, cause error }

func (f *failure) Error() string   { return f.kind.Error() + ": " + f.cause.Error() }
func (f *failure) Unwrap() []error { return []error{f.kind, f.cause} }

func unreachable(cause error) error { return &failure{ErrUnreachable, cause} }
func unknown(cause error) error     { return &failure{ErrOutcomeUnknown, cause} }

// causeOf strips err of its kind, for a step whose failure says nothing about
// whether the caller's request ran.
func causeOf(err error) error {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.cause
	}
	return errors.New(err.Error())
}

// staleError marks a request that was not executed because its session is
// gone, or because the server now speaks another revision.
type staleError struct{ error }

func (e *staleError) Unwrap() error { return e.error }

func unwrapStale(err error) error {
	if stale, ok := errors.AsType[*staleError](err); ok {
		return stale.error
	}
	return err
}

// statusError is an HTTP status that came without a JSON-RPC error.
type statusError int

func (s statusError) Error() string {
	if s/100 == 3 {
		return fmt.Sprintf("it answered HTTP %d, and redirects are not followed; use the final URL", int(s))
	}
	return fmt.Sprintf("it answered HTTP %d", int(s))
}

// brokenError hides its cause's text: net/http quotes replies that it cannot parse.
type brokenError struct{ cause error }

func (e *brokenError) Error() string { return "the connection ended before the reply was complete" }
func (e *brokenError) Unwrap() error { return e.cause }

// interrupted classifies a failure to read the reply to a request that was sent.
func interrupted(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, ErrTooLarge):
		return err
	case ctx.Err() != nil:
		return unknown(ctx.Err())
	}
	return unknown(&brokenError{err})
}

func tooLarge(limit int) error { return fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit) }

func notExecuted(err error) bool {
	return errors.Is(err, ErrUnreachable) || is[*AuthError](err) || is[*staleError](err)
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
