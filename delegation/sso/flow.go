package sso

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/oauth2"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// FlowLifetime is how long a user has to sign in at the provider.
const FlowLifetime = 5 * time.Minute

// maxFlows bounds what one network address, which may be a whole office, starts in a FlowLifetime.
const maxFlows = 1000

// A Request begins a sign-in.
type Request struct {
	Provider string
	// RedirectURI replaces this server's callback, for an application that receives the code
	// itself and passes it on. AfterLogin is where to send the browser with its token. Each is on
	// the server's own origin or in [Config.AllowedRedirects].
	RedirectURI, AfterLogin string
	// Client is the caller's network address, by which requests are throttled.
	Client string
}

// Started is a sign-in that waits for its callback.
type Started struct {
	// URL is the provider's sign-in page.
	URL, State string
	// Cookie is a secret for the browser that began the flow, to come back as [Callback.Cookie].
	Cookie string
}

type flow struct{ Provider, Callback, AfterLogin, Cookie, Nonce, Verifier string }

// A flowRecord is sealed, and named by a hash of its state, so a copy of the database is no help
// in finishing it.
type flowRecord struct {
	Hash     string    `json:"hash"`
	Deadline time.Time `json:"deadline"`
	Flow     []byte    `json:"flow"`
}

var flowSchema = store.Schema[flowRecord]{
	Kind: "sso-flow", Quiet: true,
	ID:        func(r *flowRecord) string { return r.Hash },
	ExpiresAt: func(r *flowRecord) time.Time { return r.Deadline },
}

func hashOf(state string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(state))) }

// Begin starts a sign-in.
func (s *Service) Begin(ctx context.Context, req Request) (Started, error) {
	i, err := s.issuer(req.Provider)
	if err != nil {
		return Started{}, err
	}
	if s.cfg.PublicURL == "" {
		return Started{}, authz.Errorf(authz.ErrUnavailable, "Single sign-on needs the server's public URL: set --public-url")
	}
	callback, badCallback := s.checkRedirect("redirect_uri", req.RedirectURI)
	after, badAfter := s.checkRedirect("post_login_redirect", req.AfterLogin)
	if err := cmp.Or(badCallback, badAfter); err != nil {
		return Started{}, err
	}
	r, err := i.reach(ctx)
	if err != nil {
		return Started{}, err
	}
	own := strings.TrimRight(s.cfg.PublicURL, "/") + "/api/v1/auth/sso/" + i.name + "/callback"
	f, state := &flow{i.name, cmp.Or(callback, own), after, rand.Text(), rand.Text(), oauth2.GenerateVerifier()}, rand.Text()
	plain, err := json.Marshal(f)
	if err != nil {
		return Started{}, err
	}
	err = s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		now, hash := s.cfg.DB.Now(), hashOf(state)
		s.flows.Put(tx, &flowRecord{hash, now.Add(FlowLifetime), s.box.Seal(plain, hash)})
		tx.Spend(store.Spend{Key: store.Key(flowSchema.Kind, req.Client), Limit: maxFlows, Now: now, ExpiresAt: now.Add(FlowLifetime)})
		return nil
	})
	if _, full := errors.AsType[*store.LimitError](err); full {
		return Started{}, authz.Errorf(authz.ErrThrottled, "Too many sign-ins were started from your address; try again in a few minutes")
	} else if err != nil {
		return Started{}, err
	}
	return Started{r.authorizationURL(f, state), state, f.Cookie}, nil
}

// take uses up a state. Of several processes, one gets the flow.
func (s *Service) take(ctx context.Context, state string) (f flow, err error) {
	err = s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		r, err := optional(s.flows.Read(ctx, tx, hashOf(state)))
		if r == nil || !s.cfg.DB.Now().Before(r.Deadline) {
			return cmp.Or(err, authz.Errorf(authz.ErrMalformed, "The state is unknown, expired or already used; sign in again"))
		}
		s.flows.Delete(tx, r)
		plain, err := s.box.Open(r.Flow, r.Hash)
		if err != nil {
			return err
		}
		return json.Unmarshal(plain, &f)
	})
	return f, err
}
