package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// add parses one allow-list entry.
func (g *Guard) add(entry string) error {
	entry = strings.TrimSpace(entry)
	if entry == "" {
		return nil
	}
	if strings.Contains(entry, "://") {
		return g.addOrigin(entry)
	}
	if p, err := netip.ParsePrefix(entry); err == nil {
		if p.Addr().Is4In6() && p.Bits() >= 96 {
			p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
		g.prefixes = append(g.prefixes, p)
		return nil
	}
	if ip, err := netip.ParseAddr(strings.Trim(entry, "[]")); err == nil {
		ip = ip.Unmap()
		g.prefixes = append(g.prefixes, netip.PrefixFrom(ip, ip.BitLen()))
		return nil
	}
	host, portText, err := net.SplitHostPort(entry)
	if err != nil {
		return fmt.Errorf("%q is not a CIDR range (10.0.0.0/8), an IP address or HOST:PORT (localhost:3000)", entry)
	}
	port, err := parsePort(portText)
	if err != nil {
		return fmt.Errorf("%q: %w", entry, err)
	}
	return g.addHostPort(host, port)
}

// addOrigin accepts a pasted URL. A path is refused rather than dropped, since
// the entry would allow more than it appears to.
func (g *Guard) addOrigin(entry string) error {
	u, err := url.Parse(entry)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") {
		return errors.New("an entry is not a valid http or https URL; write HOST:PORT")
	}
	port, err := urlPort(u)
	if err != nil {
		return fmt.Errorf("%q: %w", u.Host, err)
	}
	if u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != "" {
		return fmt.Errorf("an entry covers a whole host and port, not one URL; write %s", hostPort(u.Hostname(), port))
	}
	return g.addHostPort(u.Hostname(), port)
}

func (g *Guard) addHostPort(host string, port uint16) error {
	if ip, err := netip.ParseAddr(host); err == nil {
		g.addrPorts = append(g.addrPorts, normalize(netip.AddrPortFrom(ip, port)))
		return nil
	}
	const nameChars = "abcdefghijklmnopqrstuvwxyz0123456789.-_"
	if host == "" || strings.Trim(strings.ToLower(host), nameChars) != "" {
		return fmt.Errorf("%q is not a host name; write one name in ASCII, without wildcards", host)
	}
	g.names = append(g.names, hostPort(host, port))
	return nil
}

// hostPort keeps a trailing dot: "db." and "db" can resolve to different hosts.
func hostPort(host string, port uint16) string {
	return net.JoinHostPort(strings.ToLower(host), strconv.Itoa(int(port)))
}

func urlPort(u *url.URL) (uint16, error) {
	switch {
	case u.Port() != "":
		return parsePort(u.Port())
	case u.Scheme == "http":
		return 80, nil
	}
	return 443, nil
}

func parsePort(s string) (uint16, error) {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("the port must be a number from 1 to 65535")
	}
	return uint16(port), nil
}
