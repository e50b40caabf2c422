package attest_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/internal/issuermock"
)

type refusal struct {
	changes claims
	why     string
}

const noPolicy = "No attestation policy matches"

func account(namespace, name string) claims {
	return claims{"sub": "system:serviceaccount:" + namespace + ":" + name, "kubernetes.io": claims{"namespace": namespace, "serviceaccount": claims{"name": name}}}
}

func TestEachPlatformRefuses(t *testing.T) {
	t.Parallel()
	const sts, otherGUID = "https://sts.amazonaws.com/", "11111111-2222-3333-4444-555555555555"
	for platform, particular := range map[attest.Platform][]refusal{
		attest.Kubernetes: {
			{account("dev", "billing"), noPolicy},
			{account("prod", "billing-2"), noPolicy},
			{claims{"kubernetes.io": nil}, "not a service account's projected token"},
			{claims{"aud": []string{issuermock.Audience, "https://kubernetes.default.svc"}}, "another service"},
			{claims{"kubernetes.io": claims{"namespace": "prod", "serviceaccount": claims{"name": "billing"}, "warnafter": 1}}, "another service"},
		},
		attest.AWS: {
			{claims{"sub": issuermock.Role + "2", sts: claims{"principal_id": issuermock.Role + "2", "request_tags": claims{"arn": issuermock.Role}}}, noPolicy},
			{claims{"subject_mode": "OriginIdentity"}, "SubjectMode"},
			{claims{sts: claims{"principal_id": issuermock.Role, "subject_mode": "OriginIdentity"}}, "SubjectMode"},
			{claims{sts: claims{"principal_id": issuermock.Role + "2"}}, "principal's ARN"},
		},
		attest.Azure: {
			{claims{"oid": otherGUID}, noPolicy},
			{claims{"tid": otherGUID}, "another tenant"},
			{claims{"scp": "user_impersonation"}, "a user's"},
		},
		attest.GCP: {{claims{"sub": "100200300400500600701"}, noPolicy}},
		attest.GitHub: {
			{claims{"repository_id": "457"}, noPolicy},
			{claims{"repository_owner_id": "124"}, noPolicy},
			{claims{"ref": "refs/heads/main2"}, noPolicy},
			{claims{"event_name": "pull_request"}, "pull request"},
			{claims{"event_name": "pull_request_target"}, "pull request"},
			{claims{"jti": nil}, "jti"},
		},
		attest.OIDC: {{claims{"sub": "Billing"}, noPolicy}},
	} {
		t.Run(string(platform), func(t *testing.T) {
			t.Parallel()
			w, issuer, policy := start(t, platform)
			stranger, now := issuermock.Start(t, platform, w.clock.Now), w.clock.Now().Unix()
			require.Equal(t, policy.Agent, w.bootstrap(platform, " "+issuer.Token(nil)+"\n").Agent)

			public, err := x509.MarshalPKIXPublicKey(issuermock.Key().Public())
			require.NoError(t, err)
			encode := func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
			tokens := map[string]string{
				stranger.Token(nil): "issuer is not trusted",
				oidctest.SignIDToken(issuermock.OtherKey(), "k1", "RS256", issuer.Payload(nil)): "signature",
				oidctest.SignIDToken(issuermock.Key(), "k1", "PS256", issuer.Payload(nil)):      "signature",
				oidctest.SignIDToken(public, "k1", "HS256", issuer.Payload(nil)):                "signature",
				encode(`{"alg":"none"}`) + "." + encode(issuer.Payload(nil)) + ".":              "signature",
				"a-session-token":           "not a JWT",
				strings.Repeat("x", 40_000): "larger than",
			}
			for _, r := range append(particular,
				refusal{claims{"iss": issuer.Trusted.URL + "x"}, "issuer is not trusted"},
				refusal{claims{"aud": "https://other.example.com"}, "audience"},
				refusal{claims{"aud": nil, "Aud": issuermock.Audience}, "audience"},
				refusal{claims{"exp": now}, "expired"},
				refusal{claims{"exp": nil}, "needs an exp"},
				refusal{claims{"exp": now + 365*24*3600}, "lasts longer"},
				refusal{claims{"nbf": now + 120}, "not valid yet"},
			) {
				tokens[issuer.Token(r.changes)] = r.why
			}
			for token, why := range tokens {
				kind, err := authz.ErrUnauthenticated, w.try(platform, token)
				if why == noPolicy {
					kind = authz.ErrForbidden
				}
				require.ErrorIs(t, err, kind, why)
				assert.ErrorContains(t, err, why)
				assert.NotContains(t, err.Error(), token)
			}
			assert.Len(t, w.events("agent_bootstrapped"), 1)
			assert.Zero(t, stranger.Requests.Load(), "a token must not choose where keys come from")
		})
	}
}

func TestOptionalTermsNarrow(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		platform  attest.Platform
		term      string
		good, bad claims
	}{
		{attest.Kubernetes, "uid=u-1", nil, account("prod", "billing")},
		{attest.Azure, "resource_id=/subscriptions/S/resourcegroups/prod/VM", nil, claims{"xms_mirid": "/subscriptions/s/other"}},
		{attest.GCP, "email=billing@p.iam.gserviceaccount.com", nil, claims{"email_verified": false}},
		{attest.GCP, "project_id=p", claims{"google": claims{"compute_engine": claims{"project_id": "p"}}}, claims{"project_id": "p"}},
		{attest.GitHub, "environment=live", claims{"environment": "live"}, nil},
		{attest.OIDC, ` "team=a,b"`, claims{"team": "a,b"}, claims{"team": "a"}},
	} {
		t.Run(string(c.platform), func(t *testing.T) {
			t.Parallel()
			w, issuer, wide := start(t, c.platform)
			narrow := w.policy(c.platform, wide.Selector+","+c.term)
			assert.Equal(t, wide.Agent, w.bootstrap(c.platform, issuer.Token(c.bad)).Agent)

			both := attest.Request{Platform: c.platform, Token: issuer.Token(c.good)}
			require.ErrorIs(t, w.try(c.platform, both.Token), authz.ErrConflict)
			both.Agent = narrow.Agent
			key, err := w.Attestation().Bootstrap(t.Context(), both)
			require.NoError(t, err)
			assert.Equal(t, narrow.Agent, key.Agent)

			both.Token = issuer.Token(c.bad)
			assert.ErrorIs(t, errOf(w.Attestation().Bootstrap(t.Context(), both)), authz.ErrForbidden)
		})
	}
}

func TestAWSSignsWithES384Too(t *testing.T) {
	t.Parallel()
	w, issuer, _ := start(t, attest.AWS)
	key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	require.NoError(t, err)
	issuer.Publish(oidctest.PublicKey{PublicKey: key.Public(), KeyID: "ec"})
	w.token(w.bootstrap(attest.AWS, oidctest.SignIDToken(key, "ec", "ES384", issuer.Payload(nil))))
}

func TestATokenWorksOnlyForItsOwnPlatform(t *testing.T) {
	t.Parallel()
	clock := deeplinqtest.NewClock()
	github, other := issuermock.Start(t, attest.GitHub, clock.Now), issuermock.Start(t, attest.OIDC, clock.Now)
	w := open(t, clock, github.Trusted, other.Trusted)
	w.policy(attest.OIDC, "billing")
	assert.ErrorContains(t, w.try(attest.OIDC, github.Token(claims{"sub": "billing"})), "not trusted for oidc")
	assert.ErrorContains(t, w.try(attest.AWS, other.Token(nil)), "Bootstrap is off for aws")
}

func TestRefusalsAreRecordedWithinABound(t *testing.T) {
	t.Parallel()
	w, issuer, _ := start(t, attest.GCP)
	token := issuer.Token(claims{"sub": "7"})
	for range 25 {
		require.ErrorIs(t, w.try(attest.GCP, token), authz.ErrForbidden)
	}
	events := w.events("bootstrap_refused")
	require.Len(t, events, 20)
	assert.Contains(t, events[0].ResultSummary, "sub=7")
	w.clock.Advance(time.Minute)
	require.Error(t, w.try(attest.GCP, token))
	assert.Len(t, w.events("bootstrap_refused"), 21)
}
