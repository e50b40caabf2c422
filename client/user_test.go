package client_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/store"
)

func TestUserAndDiscovery(t *testing.T) {
	s := newShop(t)
	cfg := client.UserConfig{URL: s.API}
	_, err := client.Login(t.Context(), cfg, harness.AdminEmail, "not the password")
	require.ErrorIs(t, err, authz.ErrUnauthenticated)
	cfg.Token, err = client.Login(t.Context(), cfg, harness.AdminEmail, harness.Password)
	require.NoError(t, err)
	user, err := client.NewUser(cfg)
	require.NoError(t, err)
	for _, id := range []string{"", "..", "../users/me", "?limit=1"} {
		assert.ErrorIs(t, user.Do(t.Context(), "GET", client.Route("/api/v1/agents/{}", id), nil, nil), authz.ErrNotFound, id)
	}

	agent := s.register("finder", client.GenerateKey())
	agent.GatewayURL = ""
	c, err := client.Discover(t.Context(), agent)
	require.NoError(t, err)
	assert.Equal(t, s.Gateway+"/mcp", c.MCPURL())
}

// beforeRequest is a transport that first runs itself.
type beforeRequest func() error

func (before beforeRequest) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := before(); err != nil {
		return nil, err
	}
	return http.DefaultTransport.RoundTrip(r)
}

func TestTrailMissesAndRepeatsNothingWhileEventsArrive(t *testing.T) {
	s := newShop(t)
	var want, got []string
	record := func(n int) error {
		tx := new(store.Tx)
		for range n {
			e := audit.Event{Timestamp: s.Engine.Clock.Now(), Org: authz.DefaultOrg, Type: "note", Tool: strconv.Itoa(len(want))}
			e.ID = audit.NewID(e.Timestamp)
			stored, err := e.Encode()
			require.NoError(t, err)
			tx.Events, want = append(tx.Events, stored), append(want, e.Tool)
		}
		return s.Engine.Audit().Commit(t.Context(), tx)
	}
	// Bursts make pages both fall short and overshoot, and the reader is cut off once.
	bursts, errCut := []int{1300, 3, 900, 0, -1, 40, 1}, errors.New("cut off")
	user, err := client.NewUser(client.UserConfig{URL: s.API, Token: s.Admin, Transport: beforeRequest(func() error {
		if len(bursts) == 0 {
			return nil
		}
		n := bursts[0]
		if bursts = bursts[1:]; n < 0 {
			return errCut
		}
		return record(n)
	})})
	require.NoError(t, err)
	collect := func(event json.RawMessage) error {
		got = append(got, harness.Reply{Body: event}.Get("tool"))
		return nil
	}
	notes := url.Values{"event_type": {"note"}}
	trail := user.Trail(notes, -1)
	require.ErrorIs(t, trail.Read(t.Context(), collect), errCut)
	require.NoError(t, trail.Read(t.Context(), collect))
	require.NoError(t, trail.Finish(t.Context(), collect))
	require.Empty(t, bursts)
	assert.Equal(t, want, got)

	got = nil
	require.NoError(t, user.Trail(notes, 150).Finish(t.Context(), collect))
	assert.Equal(t, want[len(want)-150:], got)
}
