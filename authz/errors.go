package authz

import (
	"errors"
	"fmt"
)

// The kinds of error that a caller can cause. Test for them with errors.Is. An error that is
// none of these and no [Refusal] is an internal fault, whose text must not reach a client.
var (
	ErrMalformed       = errors.New("malformed request")
	ErrInvalid         = errors.New("invalid request")
	ErrUnauthenticated = errors.New("not authenticated")
	ErrForbidden       = errors.New("forbidden")
	ErrNotFound        = errors.New("not found")
	ErrConflict        = errors.New("conflict")
	ErrThrottled       = errors.New("too many requests")
	ErrUpstream        = errors.New("upstream failure")
	ErrUnavailable     = errors.New("unavailable")
)

// An Error is an error of one of the kinds above, with a message that the caller may see.
type Error struct {
	Kind    error
	Message string
}

// Errorf returns an [*Error] of the given kind.
func Errorf(kind error, format string, args ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.Kind }

// An ExcessError reports a request for more than the delegator has. Its kind is [ErrInvalid].
type ExcessError struct {
	// Invalid is what was asked for in vain, and Allowed is all that could have been.
	Invalid, Allowed []Permission
}

func (e *ExcessError) Error() string {
	return fmt.Sprintf("Some requested permissions are not available to delegate: %.200q", e.Invalid[:min(len(e.Invalid), 10)])
}

func (e *ExcessError) Unwrap() error { return ErrInvalid }
