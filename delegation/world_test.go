package delegation_test

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/delegation/account"
)

const (
	readNotes  authz.Permission = "crm:notes:read"
	writeNotes authz.Permission = "crm:notes:write"
	readDeals  authz.Permission = "crm:deals:read"
	refund     authz.Permission = "pay:refunds:create"
)

type perms = []authz.Permission

var (
	everything = perms{readDeals, readNotes, writeNotes, refund}
	toolOf     = map[authz.Permission]string{readNotes: "crm.read", writeNotes: "crm.write", readDeals: "crm.deals", refund: "pay.refund"}

	ann      = deeplinq.User("ann@example.com")
	bob      = deeplinq.User("bob@example.com")
	admin    = deeplinq.Admin("root@example.com")
	operator = authz.Actor{Org: authz.DefaultOrg, Role: authz.Operator}
)

type payment struct {
	Amount int `json:"amount,omitzero"`
}

func atMost(amount int) json.RawMessage {
	return fmt.Appendf(nil, `{"properties":{"amount":{"maximum":%d}}}`, amount)
}

// A world is an engine with four tools, and the private keys of its agents.
type world struct {
	*deeplinqtest.Engine
	t    testing.TB
	ctx  context.Context
	keys map[string]ed25519.PrivateKey
}

func openWorld(t testing.TB, cfg deeplinq.Config) *world {
	for p, name := range toolOf {
		run := func(context.Context, payment) (string, error) { return "done", nil }
		cfg.Tools = append(cfg.Tools, deeplinq.Func(name, "", run).Needs(p).ReadOnly())
	}
	return &world{deeplinqtest.New(t, cfg), t, t.Context(), map[string]ed25519.PrivateKey{}}
}

// newWorld starts with the organization's own agents a, b and c.
func newWorld(t testing.TB, cfg deeplinq.Config) *world {
	w := openWorld(t, cfg)
	for _, id := range []string{"a", "b", "c"} {
		w.addAgent(operator, id)
	}
	return w
}

func (w *world) replica() *world { return &world{w.Replica(), w.t, w.ctx, w.keys} }

// must returns v, and panics, which fails the test, on an error in its set-up.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

func (w *world) newKey(agent string) string {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(w.t, err)
	w.keys[agent] = private
	return base64.StdEncoding.EncodeToString(public)
}

func (w *world) addAgent(owner authz.Actor, id string) {
	must(w.Grants().CreateAgent(w.ctx, owner, delegation.NewAgent{ID: id, Name: id, PublicKey: w.newKey(id)}))
}

func (w *world) addUser(u authz.Actor) {
	must(w.Accounts().CreateUser(w.ctx, operator, account.NewUser{Credentials: account.Credentials{Email: u.User, Password: "a long enough password"}, Role: u.Role}))
}

func (w *world) setUser(u authz.Actor, status account.Status) {
	must(w.Accounts().UpdateUser(w.ctx, operator, u.User, account.UserPatch{Status: status}))
}

func (w *world) setAgent(id string, status delegation.Status) {
	must(w.Grants().UpdateAgent(w.ctx, admin, id, delegation.AgentPatch{Status: &status}))
}

func (w *world) rotate(by authz.Actor, agent string) {
	require.NoError(w.t, w.Grants().RotateKey(w.ctx, by, agent, w.newKey(agent)))
}

func (w *world) delegate(by authz.Actor, agent string, p ...authz.Permission) *delegation.Issued {
	return must(w.Grants().Delegate(w.ctx, by, delegation.Request{Agent: agent, Permissions: p}))
}

func (w *world) stand(by authz.Actor, agent string, p ...authz.Permission) {
	var tools []delegation.ToolGrant
	for _, permission := range p {
		tools = append(tools, delegation.ToolGrant{Tool: string(permission)})
	}
	must(w.Grants().SetTools(w.ctx, by, agent, tools))
}

func (w *world) subdelegate(token string, req delegation.Request) (*delegation.Issued, error) {
	from, err := w.Grants().Resolve(w.ctx, token)
	if err != nil {
		return nil, err
	}
	return w.Grants().Subdelegate(w.ctx, from, req)
}

func (w *world) child(token, agent string, p ...authz.Permission) *delegation.Issued {
	return must(w.subdelegate(token, delegation.Request{Agent: agent, Permissions: p}))
}

// sign completes a proof with a fresh challenge.
func (w *world) sign(p delegation.Proof) (_ delegation.Proof, err error) {
	p.Challenge, err = w.Grants().Challenge(w.ctx, p.Agent)
	p.Signature = base64.RawURLEncoding.EncodeToString(ed25519.Sign(w.keys[p.Agent], []byte(p.Challenge)))
	return p, err
}

func (w *world) verify(p delegation.Proof) (string, error) {
	p, err := w.sign(p)
	if err != nil {
		return "", err
	}
	token, err := w.Grants().Verify(w.ctx, p)
	return token.Value, err
}

func (w *world) redeem(d *delegation.Issued) string {
	return must(w.verify(delegation.Proof{Agent: d.Agent, Delegation: d.ID}))
}

func (w *world) signIn(agent string) string { return must(w.verify(delegation.Proof{Agent: agent})) }

func (w *world) session(token string) *delegation.Session {
	return must(w.Grants().Resolve(w.ctx, token))
}

func (w *world) holds(token string) perms { return w.session(token).Permissions(w.ctx) }

func taskFor(p authz.Permission) delegation.TaskRequest {
	return delegation.TaskRequest{Name: "job", Permissions: []delegation.TaskPermission{{Permission: p}}}
}

// startTask creates and activates a task, and returns its id and token.
func (w *world) startTask(token string, req delegation.TaskRequest) (id, taskToken string, err error) {
	from, err := w.Grants().Resolve(w.ctx, token)
	if err != nil {
		return "", "", err
	}
	task, err := w.Grants().CreateTask(w.ctx, from, req)
	if err != nil {
		return "", "", err
	}
	must(w.Grants().ActivateTask(w.ctx, from, task.ID))
	return task.ID, must(w.Grants().TaskToken(w.ctx, from, task.ID)).Value, nil
}

func (w *world) task(token string, req delegation.TaskRequest) (id, taskToken string) {
	id, taskToken, err := w.startTask(token, req)
	require.NoError(w.t, err)
	return id, taskToken
}

func (w *world) decide(token string, p authz.Permission, amount int) authz.Decision {
	return must(w.Authorize(w.ctx, token, p, payment{amount}))
}

func (w *world) allowed(token string, p authz.Permission) bool {
	d, err := w.Authorize(w.ctx, token, p, nil)
	return err == nil && d.Allowed
}

func (w *world) policy(agent string, effect authz.Effect, resource, action string) *delegation.Policy {
	fields := delegation.PolicyFields{Name: string(effect) + " " + resource, Agent: agent, Effect: effect, Resources: []string{resource}, Actions: []string{action}}
	return must(w.Grants().CreatePolicy(w.ctx, admin, fields))
}
