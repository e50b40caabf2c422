package attest

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// An Issuer is a source of workloads' tokens that the operator trusts for one organization. One for
// [Docker] has only the first three fields: it lets that organization's admins issue join tokens.
type Issuer struct {
	Platform Platform `json:"platform"`
	// Org is the default organization if it is empty.
	Org string `json:"organization_id"`
	// Name is how the organization's policies refer to it. The default is the platform.
	Name string `json:"name"`

	// URL is the tokens' exact iss claim. GCP and GitHub have a default.
	URL string `json:"issuer"`
	// Audience is what the aud claim must hold: a value that no other service accepts.
	Audience string `json:"audience"`

	// JWKSURL or JWKSFile holds the issuer's keys. With neither, they are discovered from URL.
	JWKSURL  string `json:"jwks_url"`
	JWKSFile string `json:"jwks_file"`
	// CAFile holds the PEM certificates to trust, in place of the system's, when fetching keys.
	CAFile string `json:"ca_file"`
	// BearerFile holds a token to fetch keys with. It is read for each fetch, and sent only to the
	// origin of JWKSURL, or else of URL.
	BearerFile string `json:"bearer_file"`
}

type issuer struct {
	Issuer
	rules rules
	keys  *keySet
	// tenant is Azure's directory, whose keys also sign for every other one.
	tenant string
}

func newIssuer(cfg Issuer, db *store.DB, others []*issuer) (i *issuer, err error) {
	for _, pasted := range []*string{&cfg.Org, &cfg.Name, &cfg.URL, &cfg.Audience, &cfg.JWKSURL} {
		*pasted = strings.TrimSpace(*pasted)
	}
	i = &issuer{Issuer: cfg}
	if i.Platform, i.rules, err = rulesFor(cfg.Platform); err != nil {
		return nil, err
	}
	i.Org, i.Name, i.URL = cmp.Or(i.Org, authz.DefaultOrg), cmp.Or(i.Name, string(i.Platform)), cmp.Or(i.URL, i.rules.issuer)
	if slices.ContainsFunc(others, func(o *issuer) bool { return o.Org == i.Org && o.Name == i.Name }) {
		return nil, fmt.Errorf("organization %s already has an issuer named %s: give each a name", i.Org, i.Name)
	}
	if i.Platform == Docker {
		if i.Issuer != (Issuer{Platform: Docker, Org: i.Org, Name: i.Name}) {
			return nil, errors.New("docker takes only organization_id and name, since this deployment issues its join tokens")
		}
		return i, nil
	}
	if err := i.validate(others); err != nil {
		return nil, err
	}
	i.keys, err = newKeySet(i.Issuer, db)
	return i, err
}

func (i *issuer) validate(others []*issuer) error {
	switch {
	case i.URL == "" || i.Audience == "":
		return errors.New("issuer and audience are required")
	case i.Audience == i.URL || sharedAudience(i.Audience):
		return fmt.Errorf("tokens for the audience %s are meant for another service: choose one of this deployment's own", i.Audience)
	case i.JWKSFile != "" && i.JWKSURL+i.CAFile+i.BearerFile != "":
		return errors.New("jwks_file cannot be combined with jwks_url, ca_file or bearer_file")
	}
	// Clusters share an iss, and their keys tell them apart.
	if slices.ContainsFunc(others, func(o *issuer) bool {
		return o.URL == i.URL && o.Audience == i.Audience &&
			(i.Platform != Kubernetes || o.JWKSURL == i.JWKSURL && o.JWKSFile == i.JWKSFile)
	}) {
		return errors.New("an earlier entry accepts the same tokens: give each its own audience")
	}
	if i.Platform == Azure {
		if u, err := url.Parse(i.URL); err == nil {
			i.tenant, _, _ = strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
		}
		if !guid.MatchString(i.tenant) {
			return errors.New("an azure issuer must hold the tenant's id, as https://sts.windows.net/TENANT/ does")
		}
	}
	return nil
}

// sharedAudience reports whether tokens for an audience are a platform's defaults, or credentials
// for its own APIs.
func sharedAudience(audience string) bool {
	name := strings.ToLower(audience)
	if u, err := url.Parse(name); err == nil && u.Host != "" {
		name = u.Hostname()
	}
	return slices.Contains([]string{
		"kubernetes.default.svc", "kubernetes.default.svc.cluster.local", "sts.amazonaws.com", "github.com", "azureadtokenexchange",
		"management.azure.com", "management.core.windows.net", "graph.microsoft.com", "vault.azure.net", "storage.azure.com",
	}, name)
}

// secureURL parses a URL that keys may come from. Its error does not quote it.
func secureURL(field, text string) (*url.URL, error) {
	if u, err := url.Parse(text); err == nil && u.Hostname() != "" && u.User == nil {
		address, _ := netip.ParseAddr(u.Hostname())
		if u.Scheme == "https" || u.Scheme == "http" && (address.IsLoopback() || u.Hostname() == "localhost") {
			return u, nil
		}
	}
	return nil, fmt.Errorf("%s must be an https URL (or http on loopback), with no user", field)
}
