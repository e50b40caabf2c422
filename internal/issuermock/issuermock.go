// Package issuermock is a loopback OIDC issuer that signs tokens in each platform's shape.
package issuermock

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/delegation/attest"
)

// What the tokens hold.
const (
	Audience = "https://deeplinq.example.com"
	Tenant   = "0b5e3c52-6f0a-4d7e-8c11-93a7d2f4e6b8"
	ObjectID = "7d1f4a20-3c5b-4e69-b8a2-1f0e9d8c7b6a"
	Role     = "arn:aws:iam::111122223333:role/billing"
)

// Claims are a token's payload.
type Claims = map[string]any

// Selectors holds, for each platform that has an issuer, a selector that its usual token matches.
var Selectors = map[attest.Platform]string{
	attest.Kubernetes: "namespace=prod,service_account=billing",
	attest.AWS:        "arn=" + Role,
	attest.Azure:      "oid=" + ObjectID,
	attest.GCP:        "sub=100200300400500600700",
	attest.GitHub:     "repository_id=456,repository_owner_id=123,ref=refs/heads/main",
	attest.OIDC:       "sub=billing",
}

// Key and OtherKey return signing keys, which are slow to make and so are shared.
var (
	Key      = sync.OnceValue(newKey)
	OtherKey = sync.OnceValue(newKey)
)

func newKey() *rsa.PrivateKey {
	key, _ := rsa.GenerateKey(rand.Reader, 2048) // only a bad size fails
	return key
}

// An Issuer serves discovery and keys for one platform.
type Issuer struct {
	// Trusted is the operator's entry for it.
	Trusted attest.Issuer
	// Requests counts what it was asked, and Down makes it answer 503.
	Requests atomic.Int64
	Down     atomic.Bool

	t      testing.TB
	now    func() time.Time
	server atomic.Pointer[oidctest.Server]
}

// Start returns an issuer that publishes [Key] as "k1", until the test ends.
func Start(t testing.TB, platform attest.Platform, now func() time.Time) *Issuer {
	i := &Issuer{t: t, now: now}
	server := httptest.NewServer(http.StripPrefix("/"+Tenant, i))
	t.Cleanup(server.Close)
	i.Trusted = attest.Issuer{Platform: platform, URL: server.URL + "/" + Tenant + "/", Audience: Audience}
	i.Publish(oidctest.PublicKey{PublicKey: Key().Public(), KeyID: "k1", Algorithm: "RS256"})
	return i
}

// Publish replaces the issuer's keys.
func (i *Issuer) Publish(keys ...oidctest.PublicKey) {
	server := &oidctest.Server{PublicKeys: keys}
	server.SetIssuer(i.Trusted.URL)
	i.server.Store(server)
}

func (i *Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if i.Requests.Add(1); i.Down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	i.server.Load().ServeHTTP(w, r)
}

// Token signs [Issuer.Payload] with [Key].
func (i *Issuer) Token(changes Claims) string {
	return oidctest.SignIDToken(Key(), "k1", "RS256", i.Payload(changes))
}

// Payload returns the platform's usual claims, good for ten minutes, with changes. A nil value
// removes its claim.
func (i *Issuer) Payload(changes Claims) string {
	now, id := i.now().Unix(), strings.ToLower(rand.Text())
	claims := Claims{"iss": i.Trusted.URL, "aud": Audience, "iat": now, "exp": now + 600, "sub": "billing"}
	maps.Copy(claims, map[attest.Platform]Claims{
		attest.Kubernetes: {
			"aud": []string{Audience}, "sub": "system:serviceaccount:prod:billing", "jti": id, "nbf": now,
			"kubernetes.io": Claims{"namespace": "prod", "serviceaccount": Claims{"name": "billing", "uid": "u-1"}},
		},
		attest.AWS:   {"sub": Role, "jti": id, "https://sts.amazonaws.com/": Claims{"principal_id": Role}},
		attest.Azure: {"sub": ObjectID, "oid": ObjectID, "tid": Tenant, "uti": id, "xms_mirid": "/subscriptions/s/resourceGroups/Prod/vm"},
		attest.GCP:   {"sub": "100200300400500600700", "email": "billing@p.iam.gserviceaccount.com", "email_verified": true},
		attest.GitHub: {
			"sub": "repo:acme@123/app@456:ref:refs/heads/main", "jti": id, "event_name": "push",
			"repository_id": "456", "repository_owner_id": "123", "ref": "refs/heads/main",
		},
	}[i.Trusted.Platform])
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	payload, err := json.Marshal(claims)
	require.NoError(i.t, err)
	return string(payload)
}
