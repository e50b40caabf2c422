package main

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

const (
	adminEmail    = "admin@example.com"
	adminPassword = "only-for-this-benchmark"
	secretName    = "crm-key"
)

type object = map[string]any

// tokens holds an agent's token with every tool, and one at the end of a chain of three, each hop
// with a rate limit, a budget and an argument rule.
type tokens struct{ direct, deep string }

// A script makes API requests until one fails.
type script struct {
	ctx  context.Context
	base string
	err  error
}

// do returns one string member of the reply.
func (s *script) do(method, path, token string, body object, member string) string {
	if s.err != nil {
		return ""
	}
	var reply []byte
	if reply, s.err = s.send(method, path, token, body); s.err != nil {
		s.err = fmt.Errorf("%s %s: %w", method, path, s.err)
	}
	return string(jsonx.Unquote(jsonx.Get(reply, member)))
}

func (s *script) send(method, path, token string, body object) ([]byte, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(s.ctx, method, s.base+path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s: %s", resp.Status, reply)
	}
	return reply, err
}

// agent registers an agent under a policy, and returns a function that gets its tokens.
func (s *script) agent(user, id string) (verify func(delegation string) string) {
	public, private, _ := ed25519.GenerateKey(nil) // the system's randomness does not fail
	s.do("POST", "/api/v1/agents", user, object{"agent_id": id, "name": id, "public_key": []byte(public)}, "")
	s.do("POST", "/api/v1/policies", user, object{"name": "only the CRM", "agent_id": id, "resources": []string{"mcp:crm"}, "actions": []string{"*"}}, "")
	return func(delegation string) string {
		challenge := s.do("POST", "/api/v1/auth/agent/challenge", "", object{"agent_id": id}, "challenge")
		signature := base64.RawURLEncoding.EncodeToString(ed25519.Sign(private, []byte(challenge)))
		return s.do("POST", "/api/v1/auth/agent/verify", "", object{"agent_id": id, "challenge": challenge, "signature": signature, "delegation_id": delegation}, "access_token")
	}
}

func setUp(ctx context.Context, api, upstream string) (t tokens, err error) {
	s := &script{ctx: ctx, base: api}
	user := s.do("POST", "/api/v1/auth/login", "", object{"email": adminEmail, "password": adminPassword}, "token")
	server := s.do("POST", "/v1/mcp-servers", user, object{"slug": "crm", "url": upstream, "bearer": "crm_4f9a1c77e2b05d38a6c1f0e9d7b2"}, "id")
	s.do("POST", "/v1/mcp-servers/"+server+"/attach", user, object{}, "")

	verify := s.agent(user, "planner")
	var tools []object
	for _, name := range toolNames() {
		tools = append(tools, object{"tool_name": "mcp/crm/" + name, "policy": "auto"})
	}
	s.do("PUT", "/v1/agents/planner/tools", user, object{"tools": tools}, "")
	s.do("POST", "/api/v1/vault/store", user, object{"name": secretName, "value": "key_71d0c5be94a2f3688e0b4c17", "secret_metadata": object{"target_base_url": upstream}}, "")
	s.do("POST", "/api/v1/policies", user, object{"name": "the CRM's API", "agent_id": "planner", "resources": []string{upstream}, "actions": []string{"POST"}}, "")
	t.direct = verify("")

	const save = "mcp:crm:save"
	limits := object{"rate_limit": 1e9, "max_usage": 1e9, "arguments": object{save: object{"properties": object{"limit": object{"maximum": 50}}}}}
	t.deep = verify(s.do("POST", "/api/v1/auth/delegate", user, object{"agent_id": "planner", "permissions": []string{save}, "constraints": limits}, "delegation_id"))
	for _, id := range []string{"worker", "helper"} {
		verify := s.agent(user, id)
		t.deep = verify(s.do("POST", "/api/v1/auth/agent-delegate", t.deep, object{"target_agent_id": id, "permissions": []string{save}, "constraints": limits}, "delegation_id"))
	}
	return t, s.err
}
