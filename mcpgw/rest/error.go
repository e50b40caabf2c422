package rest

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/mcpgw"
)

// A Kind says what follows from a provider's refusal.
type Kind int

// The kinds.
const (
	// Refused means that nothing happened and that trying again is of no use.
	Refused Kind = iota
	// BadCredential matches [mcpgw.ErrCredentialRejected].
	BadCredential
	// Throttled means that nothing happened. A read is retried.
	Throttled
	// Unavailable means that the provider failed. A read is retried; a write's outcome is unknown.
	Unavailable
)

// An Error is a provider's refusal of a request.
type Error struct {
	Kind   Kind
	Status int
	// Message is the provider's explanation, which the model is shown.
	Message string
	// RetryAfter is how long the provider asked to wait, or zero.
	RetryAfter time.Duration
}

func (e *Error) Error() string {
	text := cmp.Or(e.Message, http.StatusText(e.Status), "no explanation given")
	if e.Status >= http.StatusMultipleChoices {
		text = fmt.Sprintf("HTTP %d: %s", e.Status, text)
	}
	if e.Kind == Throttled {
		text = "rate limited: " + text
	}
	if e.RetryAfter > 0 {
		text += fmt.Sprintf(" (retry after %s)", (e.RetryAfter + time.Second - 1).Truncate(time.Second))
	}
	return text
}

// Is matches [mcpgw.ErrCredentialRejected] for a [BadCredential].
func (e *Error) Is(target error) bool {
	return e.Kind == BadCredential && target == mcpgw.ErrCredentialRejected
}

const maxMessage = 2000

// tidy removes an echoed credential, and shortens the message. It cuts at a comma or a line's end
// because the masker would not recognize half of an address or a number.
func (e *Error) tidy(credential string) {
	if credential != "" {
		e.Message = strings.ReplaceAll(e.Message, credential, "[credential]")
	}
	if len(e.Message) > maxMessage {
		e.Message = e.Message[:strings.LastIndexAny(e.Message[:maxMessage], ",;\n")+1] + " [cut]"
	}
}

// Diagnose judges a response by HTTP's conventions: 2xx is a success, 401 a bad credential, 429
// throttling, and 408 and 5xx a failure. It takes the explanation from the body's "message" or
// "error". A [Config.Diagnose] can start from it and add a provider's quirks.
func Diagnose(r *Response) *Error {
	e := &Error{Status: r.Status, RetryAfter: r.RetryAfter()}
	switch {
	case r.Status/100 == 2:
		return nil
	case r.Status/100 == 3:
		e.Message = "the resource has moved, and the redirect was not followed"
		return e
	case r.Status == http.StatusUnauthorized:
		e.Kind = BadCredential
	case r.Status == http.StatusTooManyRequests:
		e.Kind = Throttled
	case r.Status == http.StatusRequestTimeout || r.Status >= http.StatusInternalServerError:
		e.Kind = Unavailable
	}
	e.Message = cmp.Or(r.String("message"), r.String("error", "message"), r.String("error"))
	return e
}

// RetryAfter returns the wait that the Retry-After header asks for, or zero.
func (r *Response) RetryAfter() time.Duration {
	value := r.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}
