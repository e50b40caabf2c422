package sso

import (
	"cmp"
	"context"
	stdjson "encoding/json"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-json-experiment/json"
	"golang.org/x/oauth2"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

const maxName = 200

// A profile is what an issuer says about one subject.
type profile struct {
	subject, email, name, hostedDomain string
	// verified is nil if the issuer did not say.
	verified *bool
	// groups is nil if no claim lists any.
	groups []string
}

// absorb takes what is still missing from a set of claims.
func (p *profile) absorb(source interface{ Claims(any) error }, c *Provider) error {
	var claims stdjson.RawMessage
	if err := source.Claims(&claims); err != nil {
		return err
	}
	text := func(name string) string { return string(jsonx.Unquote(jsonx.Get(claims, name))) }
	email := authz.UserID(text("email"))
	p.email, p.hostedDomain = cmp.Or(p.email, email), cmp.Or(p.hostedDomain, domainOf("@"+text("hd")))
	name := []rune(text("name"))
	p.name = cmp.Or(p.name, string(name[:min(len(name), maxName)]))
	// email_verified speaks only of the address beside it. Some issuers send it as a string.
	if flag := jsonx.Get(claims, "email_verified"); p.verified == nil && flag != nil && email != "" && email == p.email {
		p.verified = new(string(flag) == "true" || string(flag) == `"true"`)
	}
	if p.groups != nil || !c.usesGroups() {
		return nil
	}
	value := jsonx.Get(claims, c.GroupsClaim)
	if value == nil {
		value = jsonx.Get(claims, strings.Split(c.GroupsClaim, ".")...)
	}
	if one := jsonx.Unquote(value); one != nil {
		p.groups = []string{string(one)}
	} else if value != nil && json.Unmarshal(value, &p.groups) != nil {
		return errors.New("the claim " + c.GroupsClaim + " is not a list of strings")
	}
	return nil
}

func idToken(t *oauth2.Token) string {
	raw, _ := t.Extra("id_token").(string)
	return raw
}

// readIDToken verifies the ID token in a reply, and returns its profile and nonce.
func (r *remote) readIDToken(ctx context.Context, t *oauth2.Token) (p profile, nonce string, err error) {
	id, err := r.discovered.Verifier(&oidc.Config{ClientID: r.ClientID, Now: r.db.Now}).Verify(ctx, idToken(t))
	if err != nil {
		return p, "", err
	}
	var party struct {
		Authorized string `json:"azp"`
	}
	if err := id.Claims(&party); err != nil {
		return p, "", err
	}
	switch {
	case id.Subject == "":
		return p, "", errors.New("it names no subject")
	case party.Authorized != r.ClientID && (party.Authorized != "" || len(id.Audience) > 1):
		return p, "", errors.New("it was issued to another client")
	}
	p.subject = id.Subject
	err = p.absorb(id, &r.Provider)
	return p, id.Nonce, err
}

// complete looks elsewhere for the groups, and if details is set for the address and name, where
// the ID token left them out.
func (r *remote) complete(ctx context.Context, p *profile, t *oauth2.Token, details bool) error {
	needsGroups := func() bool { return r.usesGroups() && p.groups == nil }
	if r.Type == keycloak && needsGroups() {
		// By default Keycloak puts roles only in the access token, which it signs like an ID token.
		access, err := r.discovered.Verifier(&oidc.Config{SkipClientIDCheck: true, Now: r.db.Now}).Verify(ctx, t.AccessToken)
		if err == nil && access.Subject == p.subject {
			if err := p.absorb(access, &r.Provider); err != nil {
				return err
			}
		}
	}
	if r.discovered.UserInfoEndpoint() == "" || !needsGroups() && (!details || p.verified != nil && p.name != "") {
		return nil
	}
	info, err := r.discovered.UserInfo(oidc.ClientContext(ctx, r.client), oauth2.StaticTokenSource(t))
	if _, unreachable := errors.AsType[*url.Error](err); unreachable {
		return err
	} else if err != nil {
		return errors.New("UserInfo answered with an error or with malformed claims") // err may echo the access token
	}
	if info.Subject != p.subject {
		return errors.New("UserInfo describes another subject")
	}
	return p.absorb(info, &r.Provider)
}

// checkAddress refuses an address that the issuer cannot speak for.
func (c *Provider) checkAddress(p *profile) error {
	switch {
	case p.email == "":
		return authz.Errorf(authz.ErrForbidden, "The identity provider gave no email address")
	// A personal Google account can carry a company's address, and keeps it after its owner leaves.
	case c.Type == google && p.hostedDomain == "" && !slices.Contains([]string{"gmail.com", "googlemail.com"}, domainOf(p.email)):
		return authz.Errorf(authz.ErrForbidden, "This is a personal Google account with an outside address; use a Workspace or Gmail account")
	case (p.verified == nil || !*p.verified) && !slices.Contains(c.TrustedDomains, domainOf(p.email)):
		return authz.Errorf(authz.ErrForbidden, "The identity provider has not verified your address, and its domain is not in trusted_domains")
	}
	return nil
}

func (c *Provider) mayJoin(p *profile) bool {
	domain, j := domainOf(p.email), c.Join
	if c.Type == google {
		domain = p.hostedDomain
	}
	return j.Anyone || len(j.Domains)+len(j.Groups) > 0 &&
		(len(j.Domains) == 0 || slices.Contains(j.Domains, domain)) &&
		(len(j.Groups) == 0 || slices.ContainsFunc(j.Groups, func(group string) bool { return c.inGroup(p, group) }))
}

// inGroup matches whole names, so that /contractors/admins is not admins. Keycloak writes a
// top-level group as /admins.
func (c *Provider) inGroup(p *profile, group string) bool {
	return slices.Contains(p.groups, group) || c.Type == keycloak && slices.Contains(p.groups, "/"+group)
}

func (c *Provider) excluded(p *profile) bool {
	return c.RequiredGroup != "" && !c.inGroup(p, c.RequiredGroup)
}

// role is empty if the issuer does not decide roles.
func (c *Provider) role(p *profile) authz.Role {
	switch {
	case c.AdminGroup == "":
		return ""
	case c.inGroup(p, c.AdminGroup):
		return authz.Admin
	}
	return authz.Member
}
