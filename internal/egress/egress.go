// Package egress keeps URLs that tenants and upstream servers supply away from
// private networks, loopback and cloud metadata endpoints.
//
// The check runs on the address of each connection as it is made, so a name
// that later resolves somewhere else gains nothing.
package egress

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"code.dny.dev/ssrf"
)

// ErrRefused is wrapped by every refusal of a destination.
var ErrRefused = errors.New("egress refused")

// Guard decides which destinations may be reached: public addresses over
// HTTPS, and whatever the operator allow-listed over HTTPS or plain HTTP.
// It is safe for concurrent use.
type Guard struct {
	public    *ssrf.Guardian
	prefixes  []netip.Prefix
	addrPorts []netip.AddrPort
	names     []string // as hostPort spells them
	client    *http.Client
}

// New returns a guard with the given allow-list. An entry is a CIDR range, an
// IP address or HOST:PORT. A listed name is trusted wherever it resolves.
func New(allow []string) (*Guard, error) {
	g := &Guard{public: ssrf.New(ssrf.WithAnyPort())}
	for _, entry := range allow {
		if err := g.add(entry); err != nil {
			return nil, fmt.Errorf("--allow-egress: %w", err)
		}
	}
	g.client = &http.Client{
		Transport:     &transport{secure: g.newTransport(false), plain: g.newTransport(true)},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return g, nil
}

// Client returns the guard's shared client, which callers must not modify. It
// hands back a redirect instead of following it, ignores proxy variables and
// has no overall timeout: bound each request with its context.
func (g *Guard) Client() *http.Client { return g.client }

// CheckAddr reports whether an HTTPS connection to addr is allowed.
func (g *Guard) CheckAddr(addr netip.AddrPort) error { return g.check(addr, false) }

// CheckURL rejects, without resolving or dialling, a URL that is malformed or
// that Client is certain to refuse. Its errors never quote the URL's
// credentials, path or query.
func (g *Guard) CheckURL(raw string) error {
	u, err := url.Parse(raw)
	switch {
	case err != nil:
		return errors.New("the URL is malformed; write it like https://host/path")
	case u.Scheme != "https" && u.Scheme != "http":
		return errScheme
	case u.Hostname() == "":
		return errors.New("the URL has no host")
	case u.User != nil:
		return errors.New("the URL must not contain a user name or password")
	}
	port, err := urlPort(u)
	if err != nil {
		return err
	}
	plain := u.Scheme == "http"
	if ip, err := netip.ParseAddr(u.Hostname()); err == nil {
		return g.check(netip.AddrPortFrom(ip, port), plain)
	}
	// A name may yet resolve to a listed address, if there is one.
	name := hostPort(u.Hostname(), port)
	if plain && !slices.Contains(g.names, name) && len(g.prefixes)+len(g.addrPorts) == 0 {
		return refusePlain(name)
	}
	return nil
}

var errScheme = fmt.Errorf("%w: the URL must start with https://, or with http:// for a destination listed in --allow-egress", ErrRefused)

func (g *Guard) check(addr netip.AddrPort, plain bool) error {
	addr = normalize(addr)
	inRange := func(p netip.Prefix) bool { return p.Contains(addr.Addr()) }
	switch {
	case slices.Contains(g.addrPorts, addr) || slices.ContainsFunc(g.prefixes, inRange):
		return nil
	case !addr.IsValid() || g.public.SafeAddrPort(addr) != nil:
		return fmt.Errorf("%w: %s is not a public address; the operator can permit it with --allow-egress", ErrRefused, addr)
	case plain:
		return refusePlain(addr.String())
	}
	return nil
}

func refusePlain(destination string) error {
	return fmt.Errorf("%w: %s needs https://; the operator can permit plain HTTP with --allow-egress", ErrRefused, destination)
}

// normalize gives an address one spelling, so that neither a zone nor an
// IPv4-mapped form changes the verdict.
func normalize(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap().WithZone(""), addr.Port())
}
