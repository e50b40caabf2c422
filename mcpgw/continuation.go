package mcpgw

import (
	"crypto/sha256"
	"encoding/base64"
	stdjson "encoding/json"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// ContinuationLifetime is how long a caller has to answer a request for input.
const ContinuationLifetime = time.Hour

// A continuation is what a client carries, sealed, from an input_required result to its next
// round. It stands in for the upstream's own requestState.
type continuation struct {
	// ID is that of the round that made it. Admission uses it up.
	ID        string             `json:"id"`
	Key       string             `json:"key"`
	Attempt   int                `json:"attempt"`
	ExpiresAt time.Time          `json:"expires_at"`
	Upstream  stdjson.RawMessage `json:"upstream,omitzero"`
}

// binding names the admitted call, so that its state opens for no other.
func (c *call) binding() (string, error) {
	arguments, err := jsonx.Canonical(c.arguments)
	a := c.authority
	return fmt.Sprintf("%q%x", []string{a.Org, a.User, a.Agent, c.run(), c.method, c.entry.name, c.entry.version, c.step}, sha256.Sum256(arguments)), err
}

func (g *Gateway) sealState(c *call, res result, next continuation) (result, error) {
	if !c.canContinue {
		return result{}, &backendFailure{reasonBackend, "The tool asked for more input, which needs a client that speaks MCP 2026-07-28."}
	}
	next.ID, next.ExpiresAt, next.Upstream = c.event.ID, g.cfg.Now().Add(ContinuationLifetime), jsonx.Get(res.json, "requestState")
	state, err := json.Marshal(next)
	if err != nil {
		return result{}, err
	}
	binding, err := c.binding()
	if err != nil {
		return result{}, err
	}
	sealed := base64.RawURLEncoding.EncodeToString(g.cfg.State.Seal(state, binding))
	res.json, err = jsonx.Set(res.json, jsonx.Member{Name: "requestState", Value: jsonx.String(sealed)})
	return res, err
}

// openState checks a continuation's state and puts the upstream's own back in the request. For a
// first round it returns the zero continuation.
func (g *Gateway) openState(c *call) (resumed continuation, err error) {
	if c.state == "" {
		return resumed, nil
	}
	binding, err := c.binding()
	if err != nil {
		return resumed, err
	}
	state, err := base64.RawURLEncoding.Strict().DecodeString(c.state)
	if err == nil {
		state, err = g.cfg.State.Open(state, binding)
	}
	if err != nil || json.Unmarshal(state, &resumed) != nil || g.cfg.Now().After(resumed.ExpiresAt) {
		return resumed, authz.Refuse(authz.InvalidState, "The requestState is invalid, has expired or belongs to another call")
	}
	c.relay.Params, err = jsonx.Set(c.relay.Params, jsonx.Member{Name: "requestState", Value: resumed.Upstream})
	return resumed, err
}
