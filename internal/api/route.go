package api

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

const maxBody = 1 << 20

// An op declares a route. It cannot be declared without saying who may call it.
type op struct {
	// pattern is "METHOD /path".
	pattern string
	accepts credentials
	// status is 200 if it is zero.
	status  int
	summary string
}

// none is the input of a route that takes nothing, and the output of one that answers 204.
type none struct{}

// A body is the input of a route that takes only a body.
type body[T any] struct{ Body T }

// byID is the input of a route that takes only an id.
type byID struct {
	ID string `path:"id"`
}

type callerKey struct{}

// route registers a handler. In has huma's tags for parameters, and a Body field; Out is the body.
func route[In, Out any](s *server, o op, handle func(ctx context.Context, c *caller, in *In) (Out, error)) {
	type output struct {
		Status int
		Body   Out
	}
	method, path, _ := strings.Cut(o.pattern, " ")
	operation := huma.Operation{
		OperationID: huma.GenerateOperationID(method, path, none{}), Method: method, Path: path, Summary: o.summary,
		DefaultStatus: cmp.Or(o.status, http.StatusOK), Security: o.accepts.security(), MaxBodyBytes: -1, BodyReadTimeout: -1,
		Middlewares: huma.Middlewares{s.admit(o.accepts)},
		Responses: map[string]*huma.Response{"default": {
			Description: "An error",
			Content:     map[string]*huma.MediaType{"application/json": {Schema: s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[problem](), true, "")}},
		}},
	}
	huma.Register(s.api, operation, func(ctx context.Context, in *In) (*output, error) {
		c := ctx.Value(callerKey{}).(*caller)
		c.status = operation.DefaultStatus
		out, err := handle(ctx, c, in)
		if err != nil {
			return nil, s.problemFor(c.w, c.r, err)
		}
		return &output{c.status, out}, nil
	})
	if o.status == http.StatusNoContent {
		operation.Responses[strconv.Itoa(o.status)].Content = nil
	}
}

// alsoAnswers documents a second status of a GET route, which has the same body as its 200.
func (s *server) alsoAnswers(path string, status int) {
	responses := s.api.OpenAPI().Paths[path].Get.Responses
	responses[strconv.Itoa(status)] = &huma.Response{Description: http.StatusText(status), Content: responses["200"].Content}
}

// admit authenticates a request, and only then reads its body.
func (s *server) admit(accepts credentials) func(huma.Context, func(huma.Context)) {
	return func(ctx huma.Context, next func(huma.Context)) {
		r, w := humago.Unwrap(ctx)
		c, err := s.authenticate(w, r, accepts)
		if err != nil {
			s.problemFor(w, r, err).write(w)
			return
		}
		if p := checkBody(w, r); p != nil {
			p.write(w)
			return
		}
		next(huma.WithValue(ctx, callerKey{}, c))
	}
}

// checkBody leaves r with no body or with strict JSON, whatever its Content-Type said: curl sends
// a form's by default, and no route is authenticated by a cookie.
func checkBody(w http.ResponseWriter, r *http.Request) *problem {
	text, err := httpx.ReadBody(w, r, nil, maxBody)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return &problem{http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is larger than 1 MB (%d bytes)", maxBody)}
	}
	if text = httpx.TrimJSON(text); err == nil && len(text) > 0 {
		err = jsonx.Check(text)
	}
	if err != nil {
		return &problem{http.StatusBadRequest, "The body is not acceptable JSON: " + err.Error()}
	}
	r.Body = io.NopCloser(bytes.NewReader(text))
	r.Header.Set("Content-Type", "application/json")
	return nil
}

// Page is the paging of the routes that take skip and limit. huma reads only exported embedded types.
type Page struct {
	Skip  int `query:"skip" minimum:"0"`
	Limit int `query:"limit" minimum:"1" maximum:"500" default:"100"`
}

// mapAll applies f to each item.
func mapAll[T, V any](items []T, f func(T) V) []V {
	views := make([]V, len(items))
	for i, item := range items {
		views[i] = f(item)
	}
	return views
}

// orZero returns an optional body's value.
func orZero[T any](optional *T) (v T) {
	if optional != nil {
		v = *optional
	}
	return v
}

// orNull returns nil for the zero time, which is written as null.
func orNull(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}

// secondsUntil returns a lifetime as the API gives it.
func (s *server) secondsUntil(t time.Time) int64 {
	return int64(t.Sub(s.DB.Now()).Round(time.Second).Seconds())
}
