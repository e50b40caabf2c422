package connect

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// FlowLifetime is how long a user has to finish a flow, and so how long its cookie is needed.
const FlowLifetime = 10 * time.Minute

// maxFlows bounds what one user can start within a FlowLifetime.
const maxFlows = 200

// A Flow asks a user to authorize a service at its provider.
type Flow struct {
	Service string
	// Scopes replaces the service's default scopes.
	Scopes []string
	// Redirect is where to send the browser afterwards, if anywhere: a path or URL on the
	// server's own origin, or one that [Config.AllowedRedirects] covers.
	Redirect string
	// Provider is required for an external server, and nil for a built-in service.
	Provider *Provider
}

// Started is a flow that waits for its callback.
type Started struct {
	// URL is the provider's consent page.
	URL   string
	State string
	// Cookie is a secret for the browser that began the flow, to come back as [Callback.Cookie].
	Cookie string
}

// flow is what a callback needs to know.
type flow struct {
	Flow
	By                            authz.Actor
	CallbackURL, Cookie, Verifier string
}

// A flowRecord is found by the hash of its state, so the database alone finishes no flow.
type flowRecord struct {
	ID        string    `json:"id"`
	Org       string    `json:"org"`
	Service   string    `json:"service"`
	ExpiresAt time.Time `json:"expires_at"`
	Sealed    []byte    `json:"sealed"`
}

var flowSchema = store.Schema[flowRecord]{
	Kind: "connection-flow", Quiet: true,
	ID:        func(r *flowRecord) string { return r.ID },
	Index:     func(r *flowRecord) []string { return []string{byService(r.Org, r.Service)} },
	ExpiresAt: func(r *flowRecord) time.Time { return r.ExpiresAt },
}

func flowID(state string) string {
	sum := sha256.Sum256([]byte(state))
	return hex.EncodeToString(sum[:])
}

// Begin starts an OAuth flow for the user.
func (s *Service) Begin(ctx context.Context, by authz.Actor, request Flow) (Started, error) {
	if err := requireUser(by); err != nil {
		return Started{}, err
	}
	e, err := s.flowEndpoint(request)
	if err != nil {
		return Started{}, err
	}
	f := &flow{Flow: request, By: by, CallbackURL: s.CallbackURL(request.Service), Cookie: rand.Text()}
	if f.Redirect, err = s.redirects.Check("post_connect_redirect", request.Redirect); err != nil {
		return Started{}, authz.Errorf(authz.ErrMalformed, "%s", err)
	}
	if f.Scopes, err = splitScopes(strings.Join(request.Scopes, " ")); err != nil {
		return Started{}, err
	}
	f.Scopes = e.fullScopes(f.Scopes)
	if e.pkce {
		f.Verifier = rand.Text() + rand.Text() // RFC 7636 wants at least 43 characters
	}
	state := rand.Text()
	if err := s.putFlow(ctx, flowID(state), f); err != nil {
		return Started{}, err
	}
	return Started{URL: e.authorizationURL(f, state), State: state, Cookie: f.Cookie}, nil
}

func (s *Service) flowEndpoint(f Flow) (*endpoint, error) {
	var err error
	if f.Provider == nil {
		err = s.checkBuiltIn(f.Service)
	} else if err = checkExternal(f.Service); err == nil {
		err = f.Provider.check()
	}
	switch e := s.endpointOf(f.Service, f.Provider); {
	case err != nil:
		return nil, err
	case e == nil && f.Provider == nil:
		return nil, authz.Errorf(authz.ErrMalformed,
			`OAuth is not configured for %[1]s: set "providers.%[1]s.client_id" and "providers.%[1]s.client_secret" in the --config file, or connect with a pasted token`, f.Service)
	case e == nil:
		return nil, authz.Errorf(authz.ErrUnavailable, "OAuth with external servers is not configured: there is no egress client")
	case s.publicURL == "":
		return nil, authz.Errorf(authz.ErrUnavailable, "OAuth needs the server's public URL: set --public-url")
	default:
		return e, nil
	}
}

func (s *Service) putFlow(ctx context.Context, id string, f *flow) error {
	plain, err := json.Marshal(f)
	if err != nil {
		return fmt.Errorf("encoding a flow: %w", err)
	}
	now := s.db.Now()
	r := &flowRecord{ID: id, Org: f.By.Org, Service: f.Service, ExpiresAt: now.Add(FlowLifetime), Sealed: s.flowBox.Seal(plain, id)}
	err = s.db.Update(ctx, func(tx *store.Txn) error {
		s.flows.Put(tx, r)
		tx.Spend(store.Spend{Key: store.Key(flowSchema.Kind, f.By.Org, f.By.User), Limit: maxFlows, Now: now, ExpiresAt: r.ExpiresAt})
		return nil
	})
	if _, full := errors.AsType[*store.LimitError](err); full {
		return authz.Errorf(authz.ErrThrottled, "Too many authorizations were started; try again in a few minutes")
	}
	return err
}

// takeFlow uses up a state, in whichever process gets there first.
func (s *Service) takeFlow(ctx context.Context, state string) (*flow, error) {
	var r *flowRecord
	err := s.db.Update(ctx, func(tx *store.Txn) (err error) {
		if r, err = s.flows.Read(ctx, tx, flowID(state)); err == nil {
			s.flows.Delete(tx, r)
		}
		return err
	})
	if errors.Is(err, store.ErrNotFound) || err == nil && !s.db.Now().Before(r.ExpiresAt) {
		return nil, authz.Errorf(authz.ErrMalformed, "The state is unknown, expired or already used; start the authorization again")
	} else if err != nil {
		return nil, err
	}
	plain, err := s.flowBox.Open(r.Sealed, r.ID)
	if err != nil {
		return nil, err
	}
	f := new(flow)
	return f, json.Unmarshal(plain, f)
}
