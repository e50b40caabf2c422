package main_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
)

// Every route of the reference API and of the registry, as methods and a path, with {} for a parameter.
const (
	controlRoutes = `
GET /health
POST /api/v1/auth/login
GET /api/v1/auth/sso/{}/authorize
GET /api/v1/auth/sso/{}/callback
POST /api/v1/auth/sso/refresh
POST /api/v1/auth/sso/logout
GET POST /api/v1/agents/
GET PATCH DELETE /api/v1/agents/{}
POST /api/v1/auth/delegate
POST /api/v1/auth/agent-delegate
POST /api/v1/auth/agent/challenge
POST /api/v1/auth/agent/verify
POST /api/v1/users/me/services/connect
GET /api/v1/users/me/available-permissions
DELETE /api/v1/users/me/services/{}
GET POST /api/v1/tasks/
GET /api/v1/tasks/{}
POST /api/v1/tasks/{}/activate
POST /api/v1/tasks/{}/token
POST /api/v1/tasks/{}/complete
POST /api/v1/tasks/{}/revoke
GET POST /api/v1/audit/events
GET /api/v1/audit/events/{}
GET /api/v1/audit/summary
GET /api/v1/vault/tokens/{}
POST /api/v1/vault/tokens/{}/refresh
GET /api/v1/vault/secrets
POST /api/v1/vault/store
GET /api/v1/vault/secrets/{}/value
DELETE /api/v1/vault/secrets/{}
POST /api/v1/vault/credentials
GET /api/v1/vault/credentials/{}/verify
POST /api/v1/vault/credentials/{}/revoke
POST /api/v1/vault/agents/{}/rotate-identity
GET /api/v1/oauth/{}/authorize
GET /api/v1/oauth/{}/callback
POST /api/v1/oauth/{}/refresh
GET POST /api/v1/policies/
GET PUT DELETE /api/v1/policies/{}
GET POST /api/v1/policies/attestation/
GET PUT DELETE /api/v1/policies/attestation/{}
POST /api/v1/auth/bootstrap/kubernetes
POST /api/v1/auth/bootstrap/aws
POST /api/v1/auth/bootstrap/azure
POST /api/v1/auth/bootstrap/docker
POST /api/v1/bootstrap/attest
GET /api/v1/internal/secrets/{}/share
GET POST /v1/mcp-servers
GET /v1/mcp-servers/catalog
GET DELETE /v1/mcp-servers/{}
POST /v1/mcp-servers/{}/sync-tools
POST /v1/mcp-servers/{}/attach
DELETE /v1/connections/{}
PUT /v1/agents/{}/tools`
	gatewayRoutes = `
GET /health
GET /ready
POST /mcp
GET POST PUT DELETE /proxy/{}
POST /internal/shares
GET DELETE /internal/shares/{}`
)

func TestEveryReferenceRouteExists(t *testing.T) {
	t.Parallel()
	c, _ := harness.Run(t, binary, t.TempDir())
	parameter := regexp.MustCompile(`\{\w+\}`)
	for base, routes := range map[string]string{c.API: controlRoutes, c.Gateway: gatewayRoutes} {
		var paths map[string]map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(parameter.ReplaceAllString(c.Do("GET", base+"/openapi.json", "", nil).Want(200).Get("paths"), "{}")), &paths))
		for line := range strings.Lines(strings.TrimSpace(routes)) {
			words := strings.Fields(line)
			path := words[len(words)-1]
			for _, method := range words[:len(words)-1] {
				assert.Contains(t, paths[path], strings.ToLower(method), path)
				// A route that is only documented would be answered by the router.
				r := c.Do(method, base+strings.ReplaceAll(path, "{}", "x"), "", nil)
				assert.NotContains(t, []string{"Not Found", "Method Not Allowed"}, r.Get("detail"), "%s %s", method, path)
				assert.Less(t, r.Status, 500, "%s %s", method, path)
			}
		}
	}
}
