package api

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/delegation/account"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// A problem is an error's body.
type problem struct {
	status int
	Detail any `json:"detail" doc:"A message, or an object with an error code and a message"`
}

func (p *problem) Error() string  { return fmt.Sprint(p.Detail) }
func (p *problem) GetStatus() int { return p.status }

func (p *problem) write(w http.ResponseWriter) { writeJSON(w, p.status, p) }

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, v, jsontext.AllowInvalidUTF8(true)) // the client has gone
}

type excessDetail struct {
	Error   string             `json:"error"`
	Message string             `json:"message"`
	Invalid []authz.Permission `json:"invalid_permissions"`
	Allowed []authz.Permission `json:"allowed_permissions"`
}

var statuses = [...]struct {
	kind   error
	status int
}{
	{authz.ErrMalformed, http.StatusBadRequest},
	{authz.ErrUnauthenticated, http.StatusUnauthorized},
	{authz.ErrForbidden, http.StatusForbidden},
	{authz.ErrNotFound, http.StatusNotFound},
	{authz.ErrConflict, http.StatusConflict},
	{authz.ErrInvalid, http.StatusUnprocessableEntity},
	{authz.ErrThrottled, http.StatusTooManyRequests},
	{authz.ErrUpstream, http.StatusBadGateway},
	{authz.ErrUnavailable, http.StatusServiceUnavailable},
}

// problemFor maps every error to the wire, and sets the headers that go with it.
func (s *server) problemFor(w http.ResponseWriter, r *http.Request, err error) *problem {
	p := publicProblem(err)
	if p == nil {
		if r.Context().Err() == nil {
			s.DB.Logger().ErrorContext(r.Context(), "a request failed", "route", r.Pattern, "error", err)
		}
		if p = (&problem{http.StatusInternalServerError, "Internal server error"}); errors.Is(err, authz.ErrUnavailable) {
			p = &problem{http.StatusServiceUnavailable, "The service is not ready"}
		}
	}
	if p.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", httpx.Challenge(r.Header))
	}
	if e, ok := p.Detail.(authz.Explanation); ok && e.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.FormatInt(e.RetryAfter, 10))
	}
	if e, ok := errors.AsType[*account.LockedError](err); ok {
		w.Header().Set("Retry-After", strconv.Itoa(int(e.RetryAfter.Seconds())))
	}
	return p
}

// Public returns an error's status and its message, unless its text is not for a client to see.
func Public(err error) (status int, message string, ok bool) {
	p := publicProblem(err)
	if p == nil {
		return 0, "", false
	}
	switch detail := p.Detail.(type) {
	case excessDetail:
		return p.status, detail.Message, true
	case authz.Explanation:
		return p.status, detail.Message, true
	}
	return p.status, p.Error(), true
}

// publicProblem returns nil for an error whose text a client must not see.
func publicProblem(err error) *problem {
	if excess, ok := errors.AsType[*authz.ExcessError](err); ok {
		return &problem{http.StatusUnprocessableEntity, excessDetail{"permission_validation_failed", excess.Error(), excess.Invalid, excess.Allowed}}
	}
	if refusal, ok := errors.AsType[*authz.Refusal](err); ok {
		return &problem{mcpgw.StatusOf(refusal.Reason), refusal.Explain()}
	}
	if upstream, ok := errors.AsType[*mcpgw.RPCError](err); ok {
		return &problem{http.StatusBadGateway, upstream}
	}
	if public, ok := errors.AsType[*authz.Error](err); ok {
		for _, s := range statuses {
			if errors.Is(public, s.kind) {
				return &problem{s.status, public.Message}
			}
		}
	}
	return nil
}

// rewordValidation gives huma's own errors the documented shape. It drops the values that they
// quote, which may be secrets.
func rewordValidation(ctx huma.Context, _ string, v any) (any, error) {
	model, ok := v.(*huma.ErrorModel)
	if !ok {
		return v, nil
	}
	ctx.SetHeader("Content-Type", "application/json")
	causes := mapAll(model.Errors[:min(len(model.Errors), 10)], func(e *huma.ErrorDetail) string {
		return fmt.Sprintf("%.100s: %.200s", strings.TrimPrefix(e.Location, "body."), e.Message)
	})
	if len(causes) == 0 {
		return &problem{model.Status, model.Detail}, nil
	}
	return &problem{model.Status, "Invalid request: " + strings.Join(causes, "; ")}, nil
}
