package harness

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation/account"
)

// Loopback lets a deployment reach the servers that a test starts.
const Loopback = "127.0.0.1/32"

// A Deployment is an engine in the test's process, behind two loopback servers.
type Deployment struct {
	Client
	Engine *deeplinqtest.Engine

	api, gateway atomic.Pointer[http.Handler]
}

// Start opens an engine with an admin and the operator's tokens. Unless cfg says otherwise, it may
// reach Loopback.
func Start(t testing.TB, cfg deeplinq.Config) *Deployment {
	t.Helper()
	d := new(Deployment)
	servers := d.listen(t)
	cfg.PublicURL, cfg.GatewayURL, cfg.APIToken, cfg.InternalToken = d.API, d.Gateway, APIToken, InternalToken
	if cfg.AllowEgress == nil {
		cfg.AllowEgress = []string{Loopback}
	}
	d.serve(deeplinqtest.New(t, cfg), servers)
	first := account.NewOrganization{ID: authz.DefaultOrg, Admin: account.Credentials{Email: AdminEmail, Password: Password}}
	_, err := d.Engine.Accounts().CreateOrganization(t.Context(), authz.Actor{Role: authz.Operator}, first)
	require.NoError(t, err)
	d.Admin = d.Login(AdminEmail)
	return d
}

// Replica serves a second engine on the same data, at addresses of its own.
func (d *Deployment) Replica() *Deployment {
	r := &Deployment{Client: d.Client}
	r.serve(d.Engine.Replica(), r.listen(d.T))
	return r
}

// Restart restarts the engine behind the same addresses.
func (d *Deployment) Restart() {
	d.Engine.Restart()
	d.serve(d.Engine, nil)
}

func (d *Deployment) listen(t testing.TB) []*httptest.Server {
	forward := func(to *atomic.Pointer[http.Handler]) *httptest.Server {
		return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*to.Load()).ServeHTTP(w, r) }))
	}
	api, gateway := forward(&d.api), forward(&d.gateway)
	d.T, d.API, d.Gateway = t, api.URL, gateway.URL
	return []*httptest.Server{api, gateway}
}

func (d *Deployment) serve(e *deeplinqtest.Engine, servers []*httptest.Server) {
	d.Engine = e
	d.api.Store(new(e.API()))
	d.gateway.Store(new(e.GatewayAPI()))
	for _, server := range servers {
		d.T.Cleanup(server.Close)
	}
}
