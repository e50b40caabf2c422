// Package fakes holds strict stand-ins for the built-in services' APIs, for tests. Each has seeded
// data and refuses a wrong method, path, header, parameter name or limit in its provider's own
// error format. Where a provider would ignore an unknown parameter, its fake refuses it.
package fakes

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
)

// Personal data that every fake has somewhere in its content.
const (
	Email = "dana.whitfield@example.com"
	Phone = "+1 415 555 0132"

	contact = "Reach Dana at " + Email + " or call " + Phone + "."
)

// A Request is one that a fake received.
type Request struct {
	// Path is as it was sent, still escaped.
	Method, Path, Authorization string
	Query                       url.Values
	Body                        string
}

// A Failure replaces the answer to one request. The zero Failure lets its request through.
type Failure struct {
	Status int
	Header http.Header
	// Body is by default the provider's error for Status.
	Body string
	// Drop carries the request out and then breaks the connection without an answer.
	Drop bool
}

// A Server is one provider's API. It is safe for concurrent use.
type Server struct {
	// refuse words an error as the provider does.
	refuse func(status int, message string) reply
	// check, if set, says what is wrong with a request's headers.
	check func(*http.Request) *reply
	mux   http.ServeMux

	mu       sync.Mutex // held throughout a request, so it guards the seeded data too
	token    string
	requests []Request
	script   []Failure
}

// SetToken changes the one bearer token that is accepted.
func (s *Server) SetToken(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.token = token
}

// Fail queues failures, one for each of the next requests.
func (s *Server) Fail(failures ...Failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = append(s.script, failures...)
}

// Requests returns all that were received, oldest first.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	s.mu.Lock()
	defer s.mu.Unlock()
	authorization := r.Header.Get("Authorization")
	s.requests = append(s.requests, Request{r.Method, r.URL.EscapedPath(), authorization, r.URL.Query(), string(body)})
	var failure Failure
	if len(s.script) > 0 {
		failure, s.script = s.script[0], s.script[1:]
	}
	maps.Copy(w.Header(), failure.Header)
	w.Header().Set("Content-Type", "application/json; charset=utf-8")

	_, pattern := s.mux.Handler(r)
	switch {
	case failure.Body != "":
		w.WriteHeader(failure.Status)
		_, _ = io.WriteString(w, failure.Body)
	case failure.Status != 0:
		s.refuse(failure.Status, "Scripted failure.").write(w)
	case authorization != "Bearer "+s.token:
		s.refuse(http.StatusUnauthorized, "Bad credentials").write(w)
	case pattern == "":
		s.refuse(http.StatusNotFound, "Not Found").write(w)
	case failure.Drop:
		s.mux.ServeHTTP(discard{w}, r)
		panic(http.ErrAbortHandler)
	default:
		s.mux.ServeHTTP(w, r)
	}
}

type discard struct{ http.ResponseWriter }

func (discard) WriteHeader(int)             {}
func (discard) Write(p []byte) (int, error) { return len(p), nil }

// An object is a JSON object of a provider's.
type object = map[string]any

type reply struct {
	status int
	body   any
	link   string
}

func ok(body any) reply { return reply{status: http.StatusOK, body: body} }

func (r reply) write(w http.ResponseWriter) {
	if r.link != "" {
		w.Header().Set("Link", r.link)
	}
	w.WriteHeader(r.status)
	_ = json.MarshalWrite(w, r.body, json.Deterministic(true))
}

// handle serves a route that takes the named parameters and no others: in the query of a GET, or
// else in the body.
func (s *Server) handle(pattern, names string, handler func(*request) reply) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if s.check != nil {
			if refusal := s.check(r); refusal != nil {
				refusal.write(w)
				return
			}
		}
		parsed := parse(r, strings.Fields(names))
		var answer reply
		if parsed.problem == "" {
			answer = handler(parsed)
		}
		if parsed.problem != "" {
			answer = s.refuse(http.StatusBadRequest, parsed.problem)
		}
		answer.write(w)
	})
}
