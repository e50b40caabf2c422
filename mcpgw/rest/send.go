package rest

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/deeplinq/deeplinq/mcpgw"
)

const (
	maxReply     = 4 << 20
	maxAttempts  = 4
	maxRedirects = 3
	firstBackoff = 200 * time.Millisecond
)

var errTooLarge = errors.New("its reply is larger than 4 MiB: ask for less")

// send makes a write once, and a read until it succeeds or more tries are of no use.
func (c *Call) send(ctx context.Context, route string, args Args, write bool) (*Response, error) {
	s := c.service
	if err := ctx.Err(); err != nil {
		return nil, s.failure(err, false)
	}
	for attempt := 1; ; attempt++ {
		request, err := c.request(ctx, route, args, write)
		if err != nil {
			return nil, err
		}
		response, err := s.exchange(request)
		retry, unclear := !errors.Is(err, errTooLarge), !neverSent(err)
		wait := firstBackoff<<(attempt-1) + rand.N(firstBackoff)
		if err == nil {
			refusal := s.config.Diagnose(response)
			if refusal == nil {
				return response, nil
			}
			refusal.tidy(c.credential)
			err, wait = refusal, max(wait, refusal.RetryAfter)
			retry = refusal.Kind == Unavailable || refusal.Kind == Throttled
			// A server may answer with one of these redirects after it has acted.
			unclear = refusal.Kind == Unavailable || response.Status == http.StatusFound || response.Status == http.StatusSeeOther
		}
		if write || !retry || attempt == maxAttempts || !sleep(ctx, wait) {
			return nil, s.failure(err, write && unclear)
		}
	}
}

func (s *Service) exchange(request *http.Request) (*Response, error) {
	response, err := s.client.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // without the URL, which can hold what an opaque handle stands for
	}
	if err != nil {
		return nil, fmt.Errorf("the request failed: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	if err != nil {
		return nil, fmt.Errorf("its reply broke off: %w", err)
	}
	if len(body) > maxReply {
		return nil, errTooLarge
	}
	return &Response{Status: response.StatusCode, Header: response.Header, Body: body}, nil
}

// failure names the service in err, if there is one.
func (s *Service) failure(err error, outcomeUnknown bool) error {
	switch {
	case err == nil:
		return nil
	case outcomeUnknown:
		return fmt.Errorf("%s: %w; %w, so check before trying again", s.config.Title, err, mcpgw.ErrOutcomeUnknown)
	default:
		return fmt.Errorf("%s: %w", s.config.Title, err)
	}
}

// neverSent reports whether err proves that the request did not reach the provider.
func neverSent(err error) bool {
	op, isOp := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || isOp && op.Op == "dial"
}

// sleep waits, but gives up at once if the deadline would pass first.
func sleep(ctx context.Context, d time.Duration) bool {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= d {
		return false
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// followWithinOrigin follows only a GET, and only where the credential was meant to go.
func followWithinOrigin(next *http.Request, via []*http.Request) error {
	first := via[0]
	if first.Method != http.MethodGet || len(via) > maxRedirects ||
		next.URL.Scheme != first.URL.Scheme || next.URL.Host != first.URL.Host {
		return http.ErrUseLastResponse
	}
	return nil
}
