package httpx

import (
	"net/http"
	"net/netip"
)

// Address returns the client's address, or for IPv6 its /64, which one client can have whole.
func Address(r *http.Request) string {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		return r.RemoteAddr
	}
	if address := peer.Addr().Unmap(); address.Is4() {
		return address.String()
	}
	return netip.PrefixFrom(peer.Addr(), 64).Masked().String()
}
