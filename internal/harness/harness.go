// Package harness lets tests use a whole deployment over HTTP, as its users do: in process, or as
// the built server.
package harness

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// The credentials that every deployment starts with.
const (
	AdminEmail    = "admin@example.com"
	Password      = "test_password"
	APIToken      = "the-operators-api-token"
	InternalToken = "the-operators-internal-token"
)

// J is a JSON object in a request.
type J = map[string]any

// A Client talks to one deployment.
type Client struct {
	T testing.TB
	// API is the control plane's base URL, and Gateway the gateway's.
	API, Gateway string
	// Admin is the first admin's token.
	Admin string
}

// A Reply is a whole HTTP response.
type Reply struct {
	t      testing.TB
	Status int
	Header http.Header
	Body   []byte
}

// Do sends a request with only Authorization, Content-Type and the given name and value pairs as
// headers, and follows no redirect. A url that starts with a slash is on the control plane. body is
// nil, raw JSON as a string or bytes, or a value to marshal.
func (c *Client) Do(method, url, token string, body any, headers ...string) Reply {
	c.T.Helper()
	data, err := jsonx.Encode(body)
	require.NoError(c.T, err)
	if strings.HasPrefix(url, "/") {
		url = c.API + url
	}
	req, err := http.NewRequestWithContext(c.T.Context(), method, url, bytes.NewReader(data))
	require.NoError(c.T, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	require.NoError(c.T, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(c.T, err)
	return Reply{c.T, resp.StatusCode, resp.Header, text}
}

// Want fails the test unless the reply has the status.
func (r Reply) Want(status int) Reply {
	r.t.Helper()
	require.Equal(r.t, status, r.Status, "%s", r.Body)
	return r
}

// Get returns the value at a path such as "result.content.0.text": a string's text, the raw JSON
// of anything else, or "" if it is absent. A name that has dots goes in as a further argument.
func (r Reply) Get(path string, names ...string) string {
	value := r.Body
	for _, step := range append(strings.FieldsFunc(path, func(r rune) bool { return r == '.' }), names...) {
		var items []json.RawMessage
		if i, err := strconv.Atoi(step); err != nil || json.Unmarshal(value, &items) != nil {
			value = jsonx.Get(value, step)
		} else if value = nil; i < len(items) {
			value = items[i]
		}
	}
	if text := jsonx.Unquote(value); text != nil {
		return string(text)
	}
	return string(value)
}

// Each returns one member of every item of the array at a path.
func (r Reply) Each(path, member string) []string {
	r.t.Helper()
	var items []json.RawMessage
	require.NoError(r.t, json.Unmarshal([]byte(r.Get(path)), &items), "%s", r.Body)
	values := make([]string, len(items))
	for i, item := range items {
		values[i] = Reply{Body: item}.Get(member)
	}
	return values
}

// Login returns the token of a user whose password is Password.
func (c *Client) Login(email string) string {
	c.T.Helper()
	return c.Do("POST", "/api/v1/auth/login", "", J{"email": email, "password": Password}).Want(200).Get("token")
}

// NewUser adds a user to the default organization, and returns their token.
func (c *Client) NewUser(email, role string) string {
	c.T.Helper()
	c.Do("POST", "/api/v1/users/", c.Admin, J{"email": email, "password": Password, "role": role}).Want(201)
	return c.Login(email)
}

// NewOrg adds an organization, and returns the token of its admin, admin@<id>.example.
func (c *Client) NewOrg(id string) string {
	c.T.Helper()
	email := "admin@" + id + ".example"
	c.Do("POST", "/api/v1/organizations/", APIToken, J{"id": id, "admin": J{"email": email, "password": Password}}).Want(201)
	return c.Login(email)
}

// Connect connects a service with a pasted token.
func (c *Client) Connect(user, service, accessToken, scope string) {
	c.T.Helper()
	c.Do("POST", "/api/v1/users/me/services/connect", user, J{"service_id": service, "oauth_token": J{"access_token": accessToken, "token_type": "bearer", "scope": scope}}).Want(200)
}

// An Agent is a registered agent and its key.
type Agent struct {
	ID  string
	Key ed25519.PrivateKey
}

// NewAgent registers an agent that user owns.
func (c *Client) NewAgent(user, id string) Agent {
	c.T.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(c.T, err)
	c.Do("POST", "/api/v1/agents/", user, J{"agent_id": id, "name": id, "public_key": []byte(public)}).Want(201)
	return Agent{id, private}
}

// Delegate makes a delegation, and returns the reply. constraints may be nil.
func (c *Client) Delegate(user string, a Agent, constraints J, permissions ...string) Reply {
	c.T.Helper()
	return c.Do("POST", "/api/v1/auth/delegate", user, J{"agent_id": a.ID, "permissions": permissions, "constraints": constraints}).Want(200)
}

// Verify answers a fresh challenge, with any further members in the request.
func (c *Client) Verify(a Agent, extra J) Reply {
	c.T.Helper()
	challenge := c.Do("POST", "/api/v1/auth/agent/challenge", "", J{"agent_id": a.ID}).Want(200).Get("challenge")
	proof := J{"agent_id": a.ID, "challenge": challenge, "signature": base64.RawURLEncoding.EncodeToString(ed25519.Sign(a.Key, []byte(challenge)))}
	maps.Copy(proof, extra)
	return c.Do("POST", "/api/v1/auth/agent/verify", "", proof)
}

// Token returns an agent's token, with which initialize has been sent.
func (c *Client) Token(a Agent, extra J) string {
	c.T.Helper()
	token := c.Verify(a, extra).Want(200).Get("access_token")
	c.Initialize(token)
	return token
}

// Initialize sends the reference's initialize.
func (c *Client) Initialize(token string) Reply {
	c.T.Helper()
	return c.RPC(token, "initialize", J{"protocolVersion": "2024-11-05", "capabilities": J{}, "clientInfo": J{"name": "test", "version": "1"}}).Want(200)
}

// RPC sends one JSON-RPC request to the gateway.
func (c *Client) RPC(token, method string, params any, headers ...string) Reply {
	c.T.Helper()
	return c.Do("POST", c.Gateway+"/mcp", token, J{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers...)
}

// Call calls a tool.
func (c *Client) Call(token, tool string, arguments any) Reply {
	c.T.Helper()
	return c.RPC(token, "tools/call", J{"name": tool, "arguments": arguments})
}

// AddServer has the admin register an external MCP server and attach it, and returns the
// registration's reply. extra may be nil.
func (c *Client) AddServer(slug, url string, extra J) Reply {
	c.T.Helper()
	registration := J{"slug": slug, "name": slug, "url": url}
	maps.Copy(registration, extra)
	server := c.Do("POST", "/v1/mcp-servers", c.Admin, registration).Want(201)
	c.Do("POST", "/v1/mcp-servers/"+server.Get("id")+"/attach", c.Admin, nil).Want(200)
	return server
}

// GrantAuto replaces user's standing grant with these tools or permissions, all unattended.
func (c *Client) GrantAuto(user string, a Agent, tools ...string) {
	c.T.Helper()
	entries := make([]J, len(tools))
	for i, tool := range tools {
		entries[i] = J{"tool_name": tool, "policy": "auto"}
	}
	c.Do("PUT", "/v1/agents/"+a.ID+"/tools", user, J{"tools": entries}).Want(200)
}
