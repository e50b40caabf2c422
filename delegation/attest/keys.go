package attest

import (
	"cmp"
	"context"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/sync/singleflight"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/store"
)

const (
	// refetchInterval is the least time between fetches, whatever key ids callers invent.
	refetchInterval = 10 * time.Second
	// keysFresh is how soon a key that its issuer withdrew is refused, and keysUsable how long the
	// last keys serve while the issuer cannot be reached.
	keysFresh  = 5 * time.Minute
	keysUsable = time.Hour

	fetchTimeout = 10 * time.Second
	maxDocument  = 1 << 20
	minRSABits   = 2048
)

var errNoKeys = authz.Errorf(authz.ErrUnavailable, "The issuer's keys cannot be read; the server's log has the cause")

// A keySet caches one issuer's public keys.
type keySet struct {
	issuer Issuer
	db     *store.DB
	// origin is that of the configured URL.
	origin *url.URL
	client *http.Client

	last   atomic.Pointer[fetched]
	flight singleflight.Group
}

type fetched struct {
	keys        []jose.JSONWebKey
	at, triedAt time.Time
}

func newKeySet(i Issuer, db *store.DB) (k *keySet, err error) {
	k = &keySet{issuer: i, db: db}
	k.last.Store(new(fetched))
	if i.JWKSFile != "" {
		_, err = k.load(context.Background())
		return k, err
	}
	if k.origin, err = secureURL("jwks_url, or without it issuer,", cmp.Or(i.JWKSURL, i.URL)); err != nil {
		return nil, err
	}
	// Fetches are minutes apart, so no connection is worth keeping.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if i.CAFile != "" {
		certificates, err := os.ReadFile(i.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, fmt.Errorf("ca_file %s holds no PEM certificate", i.CAFile)
		}
	}
	k.client = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	_, err = k.bearer()
	return k, err
}

// find returns the keys that may have signed a token with this key id and algorithm.
func (k *keySet) find(ctx context.Context, id, algorithm string) (set jwt.VerificationKeySet, err error) {
	named := func(key jose.JSONWebKey) bool { return id == "" || key.KeyID == id }
	last := k.last.Load()
	if k.db.Now().Sub(last.at) >= keysFresh || !slices.ContainsFunc(last.keys, named) {
		select {
		case <-k.flight.DoChan("", k.refresh):
			last = k.last.Load()
		case <-ctx.Done():
			return set, ctx.Err()
		}
	}
	if k.db.Now().Sub(last.at) >= keysUsable {
		return set, errNoKeys
	}
	for _, key := range last.keys {
		if named(key) && cmp.Or(key.Algorithm, algorithm) == algorithm {
			set.Keys = append(set.Keys, key.Key)
		}
	}
	return set, nil
}

// refresh serves every caller that waits, so it runs under no one's context.
func (k *keySet) refresh() (any, error) {
	next := *k.last.Load()
	if k.db.Now().Sub(next.triedAt).Abs() < refetchInterval {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	keys, err := k.load(ctx)
	if next.triedAt = k.db.Now(); err != nil {
		k.db.Logger().Error("a trusted issuer's keys cannot be read", "organization", k.issuer.Org, "issuer", k.issuer.Name, "error", err)
	} else {
		next.keys, next.at = keys, next.triedAt
	}
	k.last.Store(&next)
	return nil, nil
}

func (k *keySet) load(ctx context.Context) ([]jose.JSONWebKey, error) {
	document, err := k.document(ctx)
	if err != nil {
		return nil, err
	}
	list := jsonx.Get(httpx.TrimJSON(document), "keys")
	if string(list) == "null" {
		return nil, nil // how some issuers say that they withdrew every key
	}
	var keys []jose.JSONWebKey
	err = jsonx.Items(list, func(item []byte) error {
		// One key of a kind that is unknown or unfit does not spoil the others.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(item) == nil && key.IsPublic() && cmp.Or(key.Use, "sig") == "sig" {
			if public, ok := key.Key.(*rsa.PublicKey); !ok || public.N.BitLen() >= minRSABits {
				keys = append(keys, key)
			}
		}
		return nil
	})
	if list == nil || err != nil {
		return nil, errors.New(`the key set is not a JWKS document, such as {"keys": [...]}`)
	}
	return keys, nil
}

func (k *keySet) document(ctx context.Context) ([]byte, error) {
	switch {
	case k.issuer.JWKSFile != "":
		return os.ReadFile(k.issuer.JWKSFile)
	case k.issuer.JWKSURL != "":
		return k.get(ctx, k.origin)
	}
	discovery, err := k.get(ctx, k.origin.JoinPath(".well-known/openid-configuration"))
	if err != nil {
		return nil, err
	}
	if named := text(discovery, "issuer"); named != k.issuer.URL {
		return nil, fmt.Errorf("the discovery document is for the issuer %.200q", named)
	}
	location, err := secureURL("the discovered jwks_uri", text(discovery, "jwks_uri"))
	if err != nil {
		return nil, err
	}
	if k.origin.Scheme == "https" && location.Scheme != "https" {
		return nil, errors.New("the discovered jwks_uri is not https")
	}
	return k.get(ctx, location)
}

func (k *keySet) get(ctx context.Context, u *url.URL) ([]byte, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	bearer, err := k.bearer()
	if err != nil {
		return nil, err
	}
	if bearer != "" && u.Scheme == k.origin.Scheme && u.Host == k.origin.Host {
		r.Header.Set("Authorization", "Bearer "+bearer)
	}
	resp, err := k.client.Do(r)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s%s answered %d", u.Host, u.Path, resp.StatusCode)
	}
	return io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxDocument))
}

func (k *keySet) bearer() (string, error) {
	if k.issuer.BearerFile == "" {
		return "", nil
	}
	token, err := os.ReadFile(k.issuer.BearerFile)
	if err != nil {
		return "", fmt.Errorf("bearer_file: %w", err)
	}
	return strings.TrimSpace(string(token)), nil
}
