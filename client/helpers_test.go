package client_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/client"
	"github.com/deeplinq/deeplinq/internal/harness"
)

type order struct {
	Amount int    `json:"amount,omitempty"`
	Note   string `json:"note,omitempty"`
}

// A shop is a deployment with three tools, and the transport of its clients.
type shop struct {
	*harness.Deployment
	t *testing.T

	refunds, proofs atomic.Int64
	controlDown     atomic.Bool
}

func newShop(t *testing.T) *shop {
	s := &shop{t: t}
	s.Deployment = harness.Start(t, deeplinq.Config{Tools: []deeplinq.FuncTool{
		deeplinq.Func("shop.whoami", "Say who calls", func(ctx context.Context, _ order) (string, error) {
			return deeplinq.Caller(ctx).Agent + " for " + strings.Split(deeplinq.Caller(ctx).User, "@")[0], nil
		}).ReadOnly(),
		deeplinq.Func("shop.refund", "Refund an order", func(context.Context, order) (int64, error) { return s.refunds.Add(1), nil }),
		deeplinq.Func("shop.fail", "Fail", func(_ context.Context, o order) (string, error) {
			if o.Amount > 0 {
				panic("a bug")
			}
			return "", errors.New("out of stock")
		}),
	}})
	return s
}

func (s *shop) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasSuffix(r.URL.Path, "/challenge") {
		if s.proofs.Add(1); s.controlDown.Load() {
			return nil, errors.New("the control plane is down")
		}
	}
	return http.DefaultTransport.RoundTrip(r)
}

// register has the admin register an agent, and returns the agent's Config.
func (s *shop) register(id string, key *client.Key) client.Config {
	s.Do("POST", "/api/v1/agents/", s.Admin, harness.J{"agent_id": id, "name": id, "public_key": key.Public()}).Want(201)
	return client.Config{URL: s.API, GatewayURL: s.Gateway, Agent: id, Key: key, Transport: s, Now: s.Engine.Clock.Now}
}

func (s *shop) open(cfg client.Config) *client.Client {
	c, err := client.New(cfg)
	require.NoError(s.t, err)
	return c
}

// agent returns the client of a new agent, to which the admin has delegated.
func (s *shop) agent(id string, constraints harness.J, permissions ...string) *client.Client {
	cfg := s.register(id, client.GenerateKey())
	s.Delegate(s.Admin, harness.Agent{ID: id}, constraints, permissions...)
	return s.open(cfg)
}

func (s *shop) whoami(c *client.Client) string {
	return client.Text(c.Call(s.t.Context(), "shop.whoami", nil))
}
