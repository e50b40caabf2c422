// Package rest turns a JSON-over-HTTP API into an [mcpgw.Service], one short [Tool] declaration
// for each operation.
//
// It builds the input schemas, keeps arguments from changing the route, adds the user's bearer
// token, retries reads, never repeats a write, caps replies, and words the provider's errors for a
// model. The gateway has applied aliases and defaults and validated the arguments by then.
package rest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
)

// Config declares a service. Name, BaseURL and Tools are required, and none of it may be changed
// after [New].
type Config struct {
	// Name prefixes the tools and their permissions. Title is shown to people; the default is Name.
	Name, Title string
	// BaseURL is what each route's path is appended to. It is the operator's: no egress guard applies.
	BaseURL string
	// Header is sent with every request.
	Header http.Header
	// Form sends request bodies form-encoded, not as JSON.
	Form bool

	Tools []Tool

	// Diagnose sees every response and returns nil for a success. The default is [Diagnose].
	Diagnose func(*Response) *Error
	// NextCursor finds the next page's cursor, or "" on the last page. If it is set, the result of
	// each tool with a [Cursor] gains "next_cursor", and an array moves under "items".
	NextCursor func(*Response) string

	// Client sends the requests, without its redirect policy and cookie jar. The default
	// honours the proxy variables and keeps up to 64 idle connections.
	Client *http.Client
	// Timeout bounds a whole call, retries included. The default is 30 seconds.
	Timeout time.Duration
}

// A Service is an API that has been declared. It is safe for concurrent use.
type Service struct {
	config Config
	client *http.Client
	listed []mcpgw.Tool // in the order of config.Tools
}

// New checks a declaration and returns its service.
func New(config Config) (*Service, error) {
	base, err := url.Parse(config.BaseURL)
	if err != nil || (base.Scheme != "https" && base.Scheme != "http") || base.Hostname() == "" ||
		base.User != nil || strings.ContainsAny(config.BaseURL, "?#") {
		return nil, fmt.Errorf("service %q: the base URL must be http or https, with a host and no user, query or fragment", config.Name)
	}
	if config.Name == "" || len(config.Tools) == 0 {
		return nil, errors.New("a service needs a name and at least one tool")
	}
	config.BaseURL = strings.TrimSuffix(config.BaseURL, "/")
	config.Title = cmp.Or(config.Title, config.Name)
	config.Timeout = cmp.Or(config.Timeout, 30*time.Second)
	if config.Diagnose == nil {
		config.Diagnose = Diagnose
	}

	client := *cmp.Or(config.Client, &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute,
	}})
	client.CheckRedirect, client.Jar = followWithinOrigin, nil // a jar would be shared among users
	s := &Service{config: config, client: &client}
	for i, tool := range config.Tools {
		listed, err := tool.describe(config.Name)
		if err == nil && s.index(tool.Name) != i {
			err = errors.New("it is declared twice")
		}
		if err != nil {
			return nil, fmt.Errorf("tool %s.%s: %w", config.Name, tool.Name, err)
		}
		s.listed = append(s.listed, listed)
	}
	return s, nil
}

func (s *Service) index(tool string) int {
	return slices.IndexFunc(s.config.Tools, func(t Tool) bool { return t.Name == tool })
}

// Name implements [mcpgw.ToolBackend].
func (s *Service) Name() string { return s.config.Name }

// Title implements [mcpgw.Service].
func (s *Service) Title() string { return s.config.Title }

// Tools implements [mcpgw.ToolBackend].
func (s *Service) Tools(context.Context) ([]mcpgw.Tool, error) { return slices.Clone(s.listed), nil }

// Permissions returns, sorted, the permissions of the tools that any of the scopes reaches.
func (s *Service) Permissions(scopes []string) []authz.Permission {
	var permissions []authz.Permission
	for _, tool := range s.config.Tools {
		if tool.Unscoped || slices.ContainsFunc(tool.Scopes, func(scope string) bool { return slices.Contains(scopes, scope) }) {
			permissions = append(permissions, tool.Permission)
		}
	}
	slices.Sort(permissions)
	return slices.Compact(permissions)
}

// Call implements [mcpgw.ToolBackend]. The result is the provider's JSON in one text block.
func (s *Service) Call(ctx context.Context, admitted *mcpgw.Call) (json.RawMessage, error) {
	i := s.index(admitted.Tool)
	if i < 0 {
		return nil, fmt.Errorf("%s has no tool %.100q", s.config.Title, admitted.Tool)
	}
	tool, write := &s.config.Tools[i], !s.listed[i].ReadOnly
	ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()

	args, err := tool.arguments(admitted.Arguments)
	if err != nil {
		return nil, err
	}
	call := &Call{Principal: admitted.Principal, Route: tool.Route, Args: args, service: s, credential: admitted.Credential}
	if tool.Prepare != nil {
		if err := tool.Prepare(ctx, call); err != nil {
			return nil, err
		}
	}
	response, err := call.send(ctx, call.Route, call.Args, write)
	if err != nil {
		return nil, err
	}
	body, err := s.result(tool, call, response)
	if err != nil {
		return nil, s.failure(fmt.Errorf("its reply is unusable: %w", err), write)
	}
	return mcpgw.TextResult(string(body)), nil
}
