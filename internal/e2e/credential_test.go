package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/internal/oauthmock"
)

const whoami = "mcp/docs/whoami"

// A protected server has sessions, and takes only live tokens of its authorization server.
type protected struct {
	*mcpmock.Server
	as     *oauthmock.Server
	route  string
	broken atomic.Bool // it rejects every token
}

// addProtected registers such a server as docs, and has the admin authorize it.
func addProtected(t *testing.T, w *world) *protected {
	p := &protected{as: oauthmock.New(t, oauthmock.Config{Now: w.Engine.Clock.Now})}
	mux := http.NewServeMux()
	origin := serve(t, mux)
	p.Server = mcpmock.New(mcpmock.Config{
		Protocol: "2025-11-25", Sessions: true, Challenge: `Bearer resource_metadata="` + origin + `/meta"`,
		Authorize: func(bearer string) bool { _, live := p.as.Check(bearer); return live && !p.broken.Load() },
		Tools: []mcpmock.Tool{mcpmock.Named("whoami", func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
			grant, _ := p.as.Check(c.Bearer)
			return mcpmock.Text(grant.Account), nil
		})},
	})
	mux.Handle("/mcp", p.Server)
	mux.HandleFunc("/meta", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"resource":%q,"authorization_servers":[%q]}`, origin+"/mcp", p.as.URL)
	})

	registered := w.Do("POST", "/v1/mcp-servers", w.Admin, J{"slug": "docs", "url": origin + "/mcp"}).Want(201)
	p.route = "/v1/mcp-servers/" + registered.Get("id")
	require.Equal(t, "pending", registered.Get("status"))
	w.Do("POST", p.route+"/attach", w.alice, nil).Want(409)
	require.NotContains(t, w.Do("GET", "/v1/mcp-servers/catalog", w.alice, nil).Each("servers", "slug"), "docs")
	consent(w, p.as, "admin", registered)
	require.Equal(t, "active", w.Do("GET", p.route, w.Admin, nil).Get("status"))
	return p
}

// consent follows a reply's authorization URL in the browser that received it.
func consent(w *world, as *oauthmock.Server, account string, begun Reply) {
	w.T.Helper()
	as.SignIn(account)
	cookie, _, _ := strings.Cut(begun.Header.Get("Set-Cookie"), ";")
	w.Do("GET", as.Consent(begun.Get("authorization_url")).String(), "", nil, "Accept", "text/html", "Cookie", cookie).Want(200)
}

func (p *protected) attachAlice(w *world) {
	w.T.Helper()
	consent(w, p.as, "alice", w.Do("POST", p.route+"/attach", w.alice, nil).Want(200))
}

func (p *protected) last() *mcpmock.Call {
	calls := p.Calls("tools/call")
	return calls[len(calls)-1]
}

func TestEachUserCallsWithTheirOwnAuthorization(t *testing.T) {
	w := start(t, deeplinq.Config{})
	p := addProtected(t, w)
	forwarded := w.Do("POST", p.route+"/attach", w.alice, nil).Want(200)
	assert.Empty(t, forwarded.Get("connection_id"))
	assert.GreaterOrEqual(t, w.Do("GET", p.as.Consent(forwarded.Get("authorization_url")).String(), "", nil, "Accept", "text/html").Status, 400, "another browser")
	w.Do("PUT", "/v1/agents/assistant/tools", w.alice, J{"tools": []J{auto(whoami)}}).Want(422)

	p.attachAlice(w)
	assert.Equal(t, "alice", ran(t, w.Call(w.grant(auto(whoami)), whoami, J{})))
	alices, own := p.last().Session, w.NewAgent(w.Admin, "the-admins-agent")
	w.GrantAuto(w.Admin, own, whoami)
	assert.Equal(t, "admin", ran(t, w.Call(w.Token(own, nil), whoami, J{})))
	assert.NotEqual(t, alices, p.last().Session)
	assert.NotContains(t, string(events(&w.Client, "").Body), p.last().Bearer)
}

func TestAnExpiredTokenIsRefreshedOnceAcrossReplicas(t *testing.T) {
	w := start(t, deeplinq.Config{})
	p := addProtected(t, w)
	p.attachAlice(w)
	token := w.grant(auto(whoami))
	ran(t, w.Call(token, whoami, J{}))
	first, replicas := p.last(), []*harness.Deployment{w.Deployment, w.Replica()}

	for i, end := range []func(){func() { w.Engine.Clock.Advance(2 * time.Hour) }, p.as.DropAccessTokens} {
		end()
		for _, r := range together(func(i int) Reply { return replicas[i%2].Call(token, whoami, J{}) }) {
			assert.Equal(t, "alice", ran(t, r))
		}
		assert.Equal(t, i+1, p.as.Counts().Refreshes)
	}
	ran(t, w.Call(token, whoami, J{}))
	assert.Equal(t, first.Session, p.last().Session)
	assert.NotEqual(t, first.Bearer, p.last().Bearer)
}

func TestADeadCredentialAsksToReconnectWithALink(t *testing.T) {
	w := start(t, deeplinq.Config{})
	p := addProtected(t, w)
	p.attachAlice(w)
	token := w.grant(auto(whoami))
	dead := func() string {
		r := refused(t, step(&w.Client, token, "a", whoami, J{}).Want(200), "reconnect_required")
		assert.Equal(t, "true", r.Get("result.isError"))
		assert.Contains(t, refusal(r, "url"), w.API)
		assert.Contains(t, r.Get("result.content.0.text"), refusal(r, "url"))
		return refusal(r, "url")
	}
	p.broken.Store(true)
	link := dead()
	assert.NotEmpty(t, w.Do("POST", p.route+"/attach", w.alice, nil).Want(200).Get("authorization_url"), "a token that refreshes but does not work")
	p.broken.Store(false)
	p.as.RevokeAll()
	assert.Equal(t, link, dead())

	p.attachAlice(w)
	assert.Equal(t, "alice", ran(t, step(&w.Client, token, "a", whoami, J{})), "the grant stands, and the step had not run")
}

func TestAUsersOwnBearerReplacesTheSharedOne(t *testing.T) {
	w := start(t, deeplinq.Config{})
	const shared, own = "the-shared-bearer", "alices-own-bearer"
	p := &protected{Server: mcpmock.New(mcpmock.Config{
		Authorize: func(bearer string) bool { return bearer == shared || bearer == own },
		Tools: []mcpmock.Tool{mcpmock.Named("whoami", func(_ context.Context, c *mcpmock.Call) (json.RawMessage, error) {
			return mcpmock.Text("You sent " + c.Bearer), nil
		})},
	})}
	registered := w.AddServer("docs", serve(t, p), J{"bearer": shared})
	assert.NotContains(t, string(registered.Body), shared)
	attach := "/v1/mcp-servers/" + registered.Get("id") + "/attach"
	w.Do("POST", attach, w.alice, nil).Want(200)
	token := w.grant(auto(whoami))
	assert.NotContains(t, ran(t, w.Call(token, whoami, J{})), shared)
	assert.Equal(t, shared, p.last().Bearer)

	w.Do("POST", attach, w.alice, J{"bearer": own}).Want(200)
	assert.NotContains(t, ran(t, w.Call(token, whoami, J{})), own)
	assert.Equal(t, own, p.last().Bearer)

	w.Do("POST", attach, w.alice, J{"bearer": "a-stale-bearer"}).Want(200)
	refused(t, w.Call(token, whoami, J{}), "reconnect_required")
	assert.NotEqual(t, shared, p.last().Bearer, "a dead bearer does not fall back to the shared one")
	assert.NotRegexp(t, shared+"|"+own, string(events(&w.Client, "").Body))
}
