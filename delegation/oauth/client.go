package oauth

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/internal/egress"
	"github.com/deeplinq/deeplinq/internal/httpx"
	"github.com/deeplinq/deeplinq/internal/redirect"
)

const (
	// MaxRequest bounds, in bytes, a registration, a metadata document and a request for tokens.
	MaxRequest = 64 << 10

	// maxRegistered bounds a client's name and redirect URIs together, since its id carries them.
	maxRegistered = 1024
	maxNameRunes  = 60
	fetchTimeout  = 10 * time.Second
)

// A Client is a program that asks to be signed in.
type Client struct {
	ID string
	// Name is the client's own claim.
	Name string
	// Publisher is the host that serves its metadata document. It is empty for a registered client.
	Publisher string

	redirects []string
}

// claimed is what counts of all that a client says about itself.
type claimed struct {
	Name      string   `json:"client_name"`
	Redirects []string `json:"redirect_uris"`
}

// A Registration is the reply of RFC 7591.
type Registration struct {
	ID            string   `json:"client_id"`
	IssuedAt      int64    `json:"client_id_issued_at"`
	Name          string   `json:"client_name"`
	Redirects     []string `json:"redirect_uris"`
	Auth          string   `json:"token_endpoint_auth_method"`
	GrantTypes    []string `json:"grant_types"`
	ResponseTypes []string `json:"response_types"`
}

// Register registers a public client, whichever kind it asks to be. Nothing is stored: the id is the
// registration, sealed. So strangers can fill no table and use up no quota, and an id never lapses.
func (s *Server) Register(body []byte) (Registration, error) {
	var c claimed
	if err := json.Unmarshal(httpx.TrimJSON(body), &c); err != nil {
		return Registration{}, refuse("invalid_client_metadata", "The body must be a JSON object with redirect_uris, a list of strings, and client_name, a string")
	}
	if len(c.Redirects) == 0 {
		return Registration{}, refuse("invalid_redirect_uri", "redirect_uris must list at least one URI")
	}
	for i, uri := range c.Redirects {
		if _, err := parseRedirect(uri); err != nil {
			return Registration{}, refuse("invalid_redirect_uri", "Redirect URI %d %v", i+1, err)
		}
	}
	c.Name = displayName(c.Name)
	text, err := json.Marshal(c)
	if err != nil {
		return Registration{}, err
	}
	if len(text) > maxRegistered {
		return Registration{}, refuse("invalid_client_metadata", "client_name and redirect_uris must together fit in %d bytes", maxRegistered)
	}
	id, m := base64.RawURLEncoding.EncodeToString(s.registrations.Seal(text, "")), s.Metadata()
	return Registration{"mcp_" + id, s.cfg.DB.Now().Unix(), c.Name, c.Redirects, "none", m.GrantTypes, m.ResponseTypes}, nil
}

// displayName makes one short line of a name, without the characters that hide or reorder text.
func displayName(name string) string {
	visible := strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) || unicode.IsSpace(r) {
			return r
		}
		return -1
	}, name)
	runes := []rune(strings.Join(strings.Fields(visible), " "))
	return cmp.Or(string(runes[:min(len(runes), maxNameRunes)]), "Unnamed client")
}

func (s *Server) client(ctx context.Context, id string) (Client, *Error) {
	if strings.Contains(id, "://") {
		return s.fetch(ctx, id)
	}
	return s.registered(id)
}

func (s *Server) registered(id string) (Client, *Error) {
	unknown := refuse("invalid_client", "The client_id is not known here: have the client register again, by removing this server from it and adding it back")
	encoded, _ := strings.CutPrefix(id, "mcp_")
	sealed, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || "mcp_"+base64.RawURLEncoding.EncodeToString(sealed) != id {
		return Client{}, unknown
	}
	var c claimed
	if text, err := s.registrations.Open(sealed, ""); err != nil || json.Unmarshal(text, &c) != nil {
		return Client{}, unknown
	}
	return Client{ID: id, Name: c.Name, redirects: c.Redirects}, nil
}

// fetch reads a client ID metadata document. The egress guard is what insists on HTTPS.
func (s *Server) fetch(ctx context.Context, id string) (Client, *Error) {
	u := redirect.WebURL(id)
	isDots := func(segment string) bool { return segment == "." || segment == ".." }
	if u == nil || len(id) > maxRegistered || !isPlain(id) || len(u.Path) < 2 || slices.ContainsFunc(strings.Split(u.Path, "/"), isDots) {
		return Client{}, refuse("invalid_client", "A client_id that is a URL must be https, with a path, and with no user, fragment or dot segment")
	}
	text, err := s.download(ctx, id)
	if errors.Is(err, egress.ErrRefused) {
		return Client{}, refuse("invalid_client", "The client's metadata document is not at a public https address; the operator can permit it with --allow-egress")
	} else if err != nil {
		return Client{}, refuse("invalid_client", "The client's metadata document could not be read: %s must answer 200, without a redirect, with at most %d bytes", u.Host, MaxRequest)
	}
	var document struct {
		claimed
		ID       string   `json:"client_id"`
		Auth     string   `json:"token_endpoint_auth_method"`
		AlsoAuth []string `json:"token_endpoint_auth_methods_supported"`
	}
	switch {
	case json.Unmarshal(httpx.TrimJSON(text), &document) != nil || document.ID != id:
		return Client{}, refuse("invalid_client", "The client's metadata document must be a JSON object whose client_id is the document's own URL")
	case cmp.Or(document.Auth, "none") != "none" && !slices.Contains(document.AlsoAuth, "none"):
		return Client{}, refuse("invalid_client", "The client's metadata document asks for client authentication, and this server takes only public clients")
	}
	return Client{ID: id, Name: displayName(document.Name), Publisher: u.Host, redirects: document.Redirects}, nil
}

func (s *Server) download(ctx context.Context, url string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := s.cfg.Egress.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, errors.New(resp.Status)
	}
	return io.ReadAll(http.MaxBytesReader(nil, resp.Body, MaxRequest))
}
