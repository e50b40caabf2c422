package attest_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/go-jose/go-jose/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/internal/issuermock"
)

func file(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func jwks(t *testing.T, public any) []byte {
	key, err := json.Marshal(jose.JSONWebKey{Key: public, KeyID: "k1"})
	require.NoError(t, err)
	return fmt.Appendf(nil, `{"keys":[{"kty":"unheard-of"},%s]}`, key)
}

func TestUnsafeIssuersAreRefused(t *testing.T) {
	t.Parallel()
	const url, ours = "https://issuer.invalid", issuermock.Audience
	oidc := func(edit func(*attest.Issuer)) []attest.Issuer {
		i := attest.Issuer{Platform: attest.OIDC, URL: url, Audience: ours}
		edit(&i)
		return []attest.Issuer{i}
	}
	for why, issuers := range map[string][]attest.Issuer{
		"platform must be":       {{}},
		"audience are required":  {{Platform: attest.GCP}},
		"docker takes only":      {{Platform: attest.Docker, Audience: ours}},
		"tenant's id":            {{Platform: attest.Azure, URL: url + "/common/v2.0", Audience: ours}},
		"give each a name":       {{Platform: attest.Docker}, {Platform: "Docker"}},
		"its own audience":       {{Platform: attest.GitHub, Audience: ours}, {Platform: attest.GitHub, Audience: ours, Org: "other"}},
		"management.azure.com":   oidc(func(i *attest.Issuer) { i.Audience = "https://management.azure.com/" }),
		"for another service":    oidc(func(i *attest.Issuer) { i.Audience = url }),
		"must be an https URL":   oidc(func(i *attest.Issuer) { i.JWKSURL = "http://issuer.invalid/keys" }),
		"cannot be combined":     oidc(func(i *attest.Issuer) { i.JWKSURL, i.JWKSFile = url, "keys" }),
		"not a JWKS document":    oidc(func(i *attest.Issuer) { i.JWKSFile = file(t, []byte("{}")) }),
		"no PEM certificate":     oidc(func(i *attest.Issuer) { i.CAFile = file(t, nil) }),
		"bearer_file: open none": oidc(func(i *attest.Issuer) { i.BearerFile = "none" }),
	} {
		assert.ErrorContains(t, errOf(attest.New(attest.Config{Issuers: issuers})), why)
	}
}

func TestKeysAreRefetchedWithinBounds(t *testing.T) {
	t.Parallel()
	w, issuer, _ := start(t, attest.OIDC)
	next := func() error {
		return w.try(attest.OIDC, oidctest.SignIDToken(issuermock.OtherKey(), "k2", "RS256", issuer.Payload(nil)))
	}
	require.Zero(t, issuer.Requests.Load())
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() { assert.ErrorIs(t, next(), authz.ErrUnauthenticated) })
	}
	callers.Wait()
	w.bootstrap(attest.OIDC, issuer.Token(nil))
	require.EqualValues(t, 2, issuer.Requests.Load(), "one discovery and one key set")

	issuer.Publish(oidctest.PublicKey{PublicKey: issuermock.OtherKey().Public(), KeyID: "k2"})
	w.clock.Advance(10 * time.Second)
	require.NoError(t, next(), "a new key is taken up")

	issuer.Down.Store(true)
	w.clock.Advance(59 * time.Minute)
	require.NoError(t, next(), "a short outage goes unnoticed")
	w.clock.Advance(time.Minute)
	require.ErrorIs(t, next(), authz.ErrUnavailable)
	issuer.Down.Store(false)
	w.clock.Advance(10 * time.Second)
	require.NoError(t, next())

	issuer.Publish()
	w.clock.Advance(5 * time.Minute)
	require.ErrorIs(t, next(), authz.ErrUnauthenticated, "a withdrawn key stops working")
}

func TestClustersThatShareAnIssuerAreToldApartByKey(t *testing.T) {
	t.Parallel()
	clock := deeplinqtest.NewClock()
	issuer := issuermock.Start(t, attest.Kubernetes, clock.Now)
	east, west := issuer.Trusted, issuer.Trusted
	east.Name, east.JWKSFile = "east", file(t, jwks(t, issuermock.OtherKey().Public()))
	west.Name, west.JWKSFile = "west", file(t, jwks(t, issuermock.Key().Public()))
	w := open(t, clock, east, west)

	fields := attest.PolicyFields{Platform: attest.Kubernetes, Selector: issuermock.Selectors[attest.Kubernetes], AgentName: "billing"}
	require.ErrorContains(t, errOf(w.Attestation().CreatePolicy(t.Context(), admin, fields)), "one of: east, west")
	fields.Issuer = "west"
	require.NoError(t, errOf(w.Attestation().CreatePolicy(t.Context(), admin, fields)))
	w.bootstrap(attest.Kubernetes, issuer.Token(nil))
	assert.ErrorContains(t, w.try(attest.Kubernetes, issuer.Token(claims{"exp": 1})), "expired")
	assert.ErrorIs(t, w.try(attest.Kubernetes, oidctest.SignIDToken(issuermock.OtherKey(), "k1", "RS256", issuer.Payload(nil))), authz.ErrForbidden)

	require.NoError(t, os.WriteFile(east.JWKSFile, jwks(t, issuermock.Key().Public()), 0o600))
	clock.Advance(5 * time.Minute)
	assert.ErrorContains(t, w.try(attest.Kubernetes, issuer.Token(nil)), "more than one")
	assert.Zero(t, issuer.Requests.Load())
}

func TestTheBearerGoesOnlyToTheConfiguredOrigin(t *testing.T) {
	t.Parallel()
	clock, keys := deeplinqtest.NewClock(), jwks(t, issuermock.Key().Public())
	elsewhere := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Empty(t, r.Header.Get("Authorization"))
		_, _ = w.Write(keys)
	}))
	defer elsewhere.Close()
	var discovery atomic.Value
	cluster := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer renewed" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, discovery.Load())
	}))
	defer cluster.Close()
	issuer := issuermock.Start(t, attest.OIDC, clock.Now)
	trusted := attest.Issuer{
		Platform: attest.OIDC, URL: cluster.URL, Audience: issuermock.Audience, BearerFile: file(t, []byte("old")),
		CAFile: file(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cluster.Certificate().Raw})),
	}
	w := open(t, clock, trusted)
	w.policy(attest.OIDC, "billing")
	try := func(named, location string) error {
		discovery.Store(fmt.Sprintf(`{"issuer":%q,"jwks_uri":%q}`, named, location))
		clock.Advance(10 * time.Second)
		return w.try(attest.OIDC, issuer.Token(claims{"iss": cluster.URL}))
	}
	require.ErrorIs(t, try(cluster.URL, elsewhere.URL), authz.ErrUnavailable)
	require.NoError(t, os.WriteFile(trusted.BearerFile, []byte("renewed\n"), 0o600))
	require.ErrorIs(t, try(elsewhere.URL, elsewhere.URL), authz.ErrUnavailable, "another issuer's document")
	require.ErrorIs(t, try(cluster.URL, issuer.Trusted.URL+"keys"), authz.ErrUnavailable, "keys over plain HTTP")
	require.NoError(t, try(cluster.URL, elsewhere.URL))
}
