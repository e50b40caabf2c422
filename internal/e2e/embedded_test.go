package e2e_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
)

type refund struct {
	Cents int64 `json:"cents"`
}

// embed opens an engine whose one tool needs approval, and returns a token for it.
func embed(t *testing.T, cfg deeplinq.Config) (*deeplinqtest.Engine, string) {
	t.Parallel()
	cfg.Tools = []deeplinq.FuncTool{deeplinq.Func("shop.refund", "Refund", func(_ context.Context, r refund) (int64, error) { return r.Cents, nil })}
	dl := deeplinqtest.New(t, cfg)
	all := append([]deeplinq.Permission{"shop.refund"}, cfg.Permissions...)
	return dl, dl.Grant(deeplinq.Grant{User: "alice", Agent: "support", Permissions: all, Constraints: deeplinq.Constraints{RequireApproval: all}})
}

func TestApprovalInProcess(t *testing.T) {
	dl, token := embed(t, deeplinq.Config{})
	ctx, alice := t.Context(), deeplinq.User("alice")
	_, err := dl.Call(ctx, token, "shop.refund", refund{9007199254740993})
	require.ErrorIs(t, err, deeplinq.ErrApprovalRequired)
	hold, _ := errors.AsType[*deeplinq.Refusal](err)

	pending, total, err := dl.Approvals().List(ctx, alice, approval.Query{Status: approval.Pending})
	require.NoError(t, err)
	require.Equal(t, 1, total)
	assert.Equal(t, hold.ApprovalID, pending[0].ID)
	assert.Equal(t, `{"cents":9007199254740993}`, string(pending[0].Arguments))
	_, err = dl.Resume(ctx, token, hold.ApprovalID)
	assert.ErrorIs(t, err, deeplinq.ErrApprovalRequired)
	_, err = dl.Approvals().Decide(ctx, deeplinq.Admin(""), hold.ApprovalID, true)
	assert.ErrorIs(t, err, authz.ErrForbidden)

	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err = dl.Approvals().Await(ended, alice, hold.ApprovalID)
	assert.ErrorIs(t, err, context.Canceled)

	elsewhere, decided := dl.Replica(), make(chan error)
	go func() {
		_, err := elsewhere.Approvals().Decide(ctx, deeplinq.Admin("carol"), hold.ApprovalID, true)
		decided <- err
	}()
	awaited, err := dl.Approvals().Await(ctx, alice, hold.ApprovalID)
	require.NoError(t, errors.Join(err, <-decided))
	assert.Equal(t, approval.Approved, awaited.Status)
	assert.Equal(t, "carol", awaited.DecidedBy)
	assert.Equal(t, "9007199254740993", deeplinq.Text(dl.Resume(ctx, token, hold.ApprovalID)))
	_, err = dl.Resume(ctx, token, hold.ApprovalID)
	assert.ErrorIs(t, err, authz.ErrConflict)
}

func TestAGuardedHandlerWaitsForApproval(t *testing.T) {
	dl, token := embed(t, deeplinq.Config{Permissions: []deeplinq.Permission{"site:pages:publish"}})
	guarded := dl.Guard("site:pages:publish", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }))
	send := func(path string) Reply {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "POST", path, nil)
		r.Header.Set("Authorization", "Bearer "+token)
		guarded.ServeHTTP(w, r)
		return Reply{Status: w.Code, Body: w.Body.Bytes()}
	}
	_, err := dl.Approvals().Decide(t.Context(), deeplinq.User("alice"), send("/home").Get("detail.approval_id"), true)
	require.NoError(t, err)
	assert.Equal(t, []int{403, 201, 403}, []int{send("/about").Status, send("/home").Status, send("/home").Status})
}

func TestTheWebhookIsSignedRetriedAndSentOncePerApproval(t *testing.T) {
	key := []byte("twenty-four secret bytes")
	deliveries := make(chan Reply, 10)
	var tries atomic.Int32
	receiver := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if tries.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		body, _ := io.ReadAll(r.Body)
		deliveries <- Reply{Header: r.Header, Body: body}
	}))
	dl, token := embed(t, deeplinq.Config{
		PublicURL:       "https://deeplinq.example.com",
		ApprovalWebhook: approval.Webhook{URL: receiver, Secret: "whsec_" + base64.StdEncoding.EncodeToString(key)},
	})
	for _, cents := range []int64{1, 2} {
		hold := dl.Deny(token, "shop.refund", refund{cents}, authz.ApprovalRequired)
		assert.Equal(t, hold, dl.Deny(token, "shop.refund", refund{cents}, authz.ApprovalRequired))
		got := <-deliveries
		mac := hmac.New(sha256.New, key)
		fmt.Fprintf(mac, "%s.%d.%s", hold.ApprovalID, dl.Clock.Now().Unix(), got.Body)
		assert.Equal(t, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)), got.Header.Get("Webhook-Signature"))
		assert.Equal(t, hold.ApprovalID, got.Header.Get("Webhook-Id"))
		assert.Equal(t, fmt.Sprint(dl.Clock.Now().Unix()), got.Header.Get("Webhook-Timestamp"))
		assert.Equal(t, []string{"approval.pending", hold.ApprovalID, hold.URL}, []string{got.Get("type"), got.Get("data.id"), got.Get("data.url")})
		assert.NotContains(t, string(got.Body), "cents")
	}
	assert.Empty(t, deliveries)

	for cause, hook := range map[string]approval.Webhook{"secret": {URL: receiver, Secret: "c2hvcnQ="}, "url": {Secret: base64.StdEncoding.EncodeToString(key)}} {
		_, err := deeplinq.Open(t.Context(), deeplinq.Config{Dir: t.TempDir(), ApprovalWebhook: hook})
		assert.ErrorContains(t, err, "webhook's "+cause)
	}
}
