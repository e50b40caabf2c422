package account

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

const (
	// SessionLifetime is how long a user's token lasts.
	SessionLifetime = 8 * time.Hour
	userToken       = "user_session"

	// One client soon runs out of guesses, and it takes many to lock the user out.
	failuresPerClient = 10
	failuresPerUser   = 100
	failureWindow     = 15 * time.Minute
)

type userClaims struct {
	jwt.RegisteredClaims
	Type     string `json:"token_type"`
	Session  string `json:"session_id"`
	Org      string `json:"organization_id"`
	IDP      string `json:"idp"`
	Sessions int64  `json:"generation"`
}

// Login checks a password and returns the user's token. client is the caller's network address,
// by which failed attempts are throttled.
func (s *Service) Login(ctx context.Context, c Credentials, client string) (token string, user User, err error) {
	if s.cfg.NoPasswordLogin {
		return "", User{}, authz.Errorf(authz.ErrForbidden, "Password login is turned off; use single sign-on")
	}
	u, err := s.checkCredentials(ctx, c, client)
	if err != nil {
		return "", User{}, err
	}
	var begun Session
	err = s.cfg.Audit.Update(ctx, func(tx *store.Txn) (err error) {
		begun, err = s.begin(tx, u, PasswordIDP, client)
		return err
	})
	if err != nil {
		return "", User{}, err
	}
	token, err = s.Token(ctx, begun)
	return token, u.User, err
}

// ChangePassword sets a user's own password, and ends all their tokens.
func (s *Service) ChangePassword(ctx context.Context, by authz.Actor, current, next, client string) error {
	if err := checkPassword(next); err != nil {
		return err
	}
	if _, err := s.checkCredentials(ctx, Credentials{by.User, current}, client); errors.Is(err, authz.ErrUnauthenticated) {
		// The user's token is still good, so this must not read as a call to sign in again.
		return authz.Errorf(authz.ErrForbidden, "The current password is wrong")
	} else if err != nil {
		return err
	}
	_, err := s.update(ctx, by, by.User, UserPatch{Password: next})
	return err
}

// checkCredentials does the same work, and says the same, whether or not the user exists.
func (s *Service) checkCredentials(ctx context.Context, c Credentials, client string) (u *userRecord, err error) {
	errWrong := authz.Errorf(authz.ErrUnauthenticated, "Wrong email or password")
	email := authz.UserID(c.Email)
	if len(email) > maxNameLength || len(c.Password) > maxPassword {
		return nil, errWrong
	}
	if u, err = s.findUser(ctx, email); err != nil {
		return nil, err
	}
	hash, generation := newHash(), int64(0)
	if u != nil {
		hash, generation = u.Password, u.Sessions
	}
	// The generation is in the keys, so that a new password ends a lock-out.
	account := store.Key("login", email, strconv.FormatInt(generation, 10))
	keys := []string{account + store.Key(client), account}
	if err := s.checkThrottle(ctx, keys); err != nil {
		return nil, err
	}
	err = s.whileHashing(ctx, func() error {
		// Again, for attempts that were all waiting at once.
		if err := s.checkThrottle(ctx, keys); err != nil || hash.matches(c.Password) && u.Status == Active {
			return err
		}
		if err := s.recordFailure(ctx, u, keys, client); err != nil {
			return err
		}
		return errWrong
	})
	return u, err
}

func (s *Service) checkThrottle(ctx context.Context, keys []string) error {
	now := s.cfg.DB.Now()
	counters, err := s.cfg.DB.Store().Counters(ctx, now, keys)
	var wait time.Duration
	for i, counter := range counters {
		if counter.Used >= [...]int64{failuresPerClient, failuresPerUser}[i] {
			wait = max(wait, counter.ExpiresAt.Sub(now))
		}
	}
	if wait > 0 {
		return &LockedError{RetryAfter: (wait + time.Second - 1).Truncate(time.Second)}
	}
	return err
}

// A LockedError reports too many wrong passwords. Its kind is [authz.ErrThrottled].
type LockedError struct {
	// RetryAfter is in whole seconds.
	RetryAfter time.Duration
}

func (e *LockedError) Error() string { return e.Unwrap().Error() }

func (e *LockedError) Unwrap() error {
	return authz.Errorf(authz.ErrThrottled, "Too many failed attempts; try again in %s", e.RetryAfter)
}

func (s *Service) recordFailure(ctx context.Context, u *userRecord, keys []string, client string) error {
	now := s.cfg.DB.Now()
	return s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		for _, key := range keys {
			tx.Spend(store.Spend{Key: key, Limit: math.MaxInt64, Now: now, ExpiresAt: now.Add(failureWindow)})
		}
		if u == nil {
			return nil
		}
		return s.cfg.Audit.Describe(tx, u.actor(), audit.Change{Type: "user_login_failed", Summary: "From " + client, Failed: true})
	})
}

type session struct {
	actor authz.Actor
	until time.Time
}

// Authenticate returns who a user's token stands for, with the role that they have now.
func (s *Service) Authenticate(ctx context.Context, token string) (authz.Actor, error) {
	if err := s.cfg.DB.Fresh(ctx); err != nil {
		return authz.Actor{}, fmt.Errorf("%w: %w", authz.ErrUnavailable, err)
	}
	current, err := s.sessions.Get(ctx, token)
	if err != nil {
		return authz.Actor{}, err
	}
	if !s.cfg.DB.Now().Before(current.until) {
		return authz.Actor{}, authz.Errorf(authz.ErrUnauthenticated, "The token has expired")
	}
	return current.actor, nil
}

func (s *Service) loadSession(ctx context.Context, token string) (session, error) {
	n, until, err := s.readSession(ctx, token, 0)
	return session{n.Actor(), until}, err
}
