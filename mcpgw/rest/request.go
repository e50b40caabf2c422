package rest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
)

// Args holds a request's values under the provider's names. In a query or a form, a []string
// repeats its key and any other value that is not a string is written as JSON.
type Args map[string]any

// String returns the value of key if it is a string, and otherwise "".
func (a Args) String(key string) string {
	s, _ := a[key].(string)
	return s
}

// Take is [Args.String], and also removes the value so that it is not sent.
func (a Args) Take(key string) string {
	defer delete(a, key)
	return a.String(key)
}

// A Call is a request in the making, as a tool's hooks see it.
type Call struct {
	authz.Principal
	// Route and Args are what will be sent; see [Tool.Route]. Never build Route from an argument.
	Route string
	Args  Args
	// Note is not sent. It carries whatever Prepare has to tell Finish.
	Note string

	service    *Service
	credential string
}

// Lookup makes a further request, which must change nothing, with the caller's credential and
// decodes its reply into out. A provider's refusal wraps an [*Error].
func (c *Call) Lookup(ctx context.Context, route string, args Args, out any) error {
	response, err := c.send(ctx, route, args, false)
	if err != nil {
		return err
	}
	return c.service.failure(response.Decode(out), false)
}

// expand fills in a route and returns the arguments that are left.
func expand(route string, args Args) (method, path string, left Args, err error) {
	method, template, _ := strings.Cut(route, " /")
	if !slices.Contains([]string{"GET", "POST", "PUT", "PATCH", "DELETE"}, method) || strings.ContainsAny(template, "?# ") {
		return "", "", nil, fmt.Errorf("the route %q is not a method and a path", route)
	}
	left = maps.Clone(args)
	var segments []string
	for segment := range strings.SplitSeq(template, "/") {
		if !strings.ContainsAny(segment, "{}") {
			segments = append(segments, segment)
			continue
		}
		name, many := strings.CutSuffix(strings.TrimSuffix(strings.TrimPrefix(segment, "{"), "}"), "...")
		delete(left, name)
		value := args.String(name)
		if n, ok := args[name].(int64); ok {
			value = strconv.FormatInt(n, 10)
		}
		parts := []string{strings.TrimSpace(value)}
		if many {
			parts = strings.FieldsFunc(value, func(r rune) bool { return r == '/' })
		}
		for _, part := range parts {
			if err := checkSegment(name, part); err != nil {
				return "", "", nil, err
			}
			// PathEscape would leave ":", with which some APIs select another method.
			segments = append(segments, strings.ReplaceAll(url.QueryEscape(part), "+", "%20"))
		}
	}
	return method, "/" + strings.Join(segments, "/"), left, nil
}

// checkSegment refuses what a server could take for more or less than one segment, even escaped.
func checkSegment(name, value string) error {
	switch {
	case value == "":
		return fmt.Errorf("%s is missing or empty", name)
	case value == "." || value == "..":
		return fmt.Errorf(`%s cannot be or contain the path segment "." or ".."`, name)
	case strings.ContainsAny(value, `/\`) || strings.ContainsFunc(value, unicode.IsControl):
		return fmt.Errorf("%s cannot contain a slash, a backslash or a control character", name)
	}
	return nil
}

func (a Args) form() ([]byte, error) {
	values := url.Values{}
	for key, value := range a {
		switch value := value.(type) {
		case string:
			values.Set(key, value)
		case []string:
			values[key] = value
		default:
			encoded, err := json.Marshal(value, json.Deterministic(true))
			if err != nil {
				return nil, err
			}
			values.Set(key, string(encoded))
		}
	}
	return []byte(values.Encode()), nil
}

func (c *Call) request(ctx context.Context, route string, args Args, write bool) (*http.Request, error) {
	config := &c.service.config
	method, path, args, err := expand(route, args)
	if err != nil {
		return nil, err
	}
	header := http.Header{"Accept": {"application/json"}, "User-Agent": {"Deeplinq"}}
	var query, body []byte
	switch {
	case method == http.MethodGet || method == http.MethodDelete:
		query, err = args.form()
	case config.Form:
		header.Set("Content-Type", "application/x-www-form-urlencoded")
		body, err = args.form()
	default:
		header.Set("Content-Type", "application/json")
		body, err = json.Marshal(args, json.Deterministic(true))
	}
	if err != nil {
		return nil, err
	}
	for key, values := range config.Header {
		header[http.CanonicalHeaderKey(key)] = values
	}
	header.Set("Authorization", "Bearer "+c.credential)

	request, err := http.NewRequestWithContext(ctx, method, config.BaseURL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery, request.Header = string(query), header
	if write {
		// net/http never sends a request again if it has a body that cannot be rewound.
		request.Body, request.GetBody = io.NopCloser(bytes.NewReader(body)), nil
	}
	return request, nil
}
