package approval

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/internal/ident"
)

const (
	webhookSenders  = 4
	webhookBacklog  = 1024
	webhookAttempts = 4
	webhookTimeout  = 10 * time.Second
	minSecretSize   = 24
)

// A Webhook announces each new approval, signed as the Standard Webhooks specification says. It is
// the operator's, so the egress guard does not apply. Delivery is tried four times, and is not
// durable: the list of pending approvals is the record.
type Webhook struct {
	// URL is empty for no webhook.
	URL string `json:"url"`
	// Secret is at least 24 bytes in base64, with or without the prefix "whsec_".
	Secret string `json:"secret"`
}

func (s *Service) startWebhook() error {
	hook := s.cfg.Webhook
	if hook == (Webhook{}) {
		return nil
	}
	if u, err := url.Parse(hook.URL); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return errors.New("the approval webhook's url must be an http or https URL")
	}
	key, err := ident.DecodeBase64(strings.TrimPrefix(strings.TrimSpace(hook.Secret), "whsec_"))
	if err != nil || len(key) < minSecretSize {
		return fmt.Errorf("the approval webhook's secret must be at least %d bytes in base64", minSecretSize)
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.announcements = make(chan Approval, webhookBacklog)
	for range webhookSenders {
		s.senders.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case a := <-s.announcements:
					s.deliver(ctx, key, a)
				}
			}
		})
	}
	return nil
}

// Close stops sending webhooks.
func (s *Service) Close() {
	if s.stop != nil {
		s.stop()
		s.senders.Wait()
	}
}

// Announce sends the webhook, if there is one, in the background.
func (s *Service) Announce(a Approval) {
	if s.announcements == nil {
		return
	}
	a.URL = s.url(a.ID)
	select {
	case s.announcements <- a:
	default:
		s.cfg.DB.Logger().Error("the approval webhook is too far behind, so an announcement was dropped", "approval", a.ID)
	}
}

func (s *Service) deliver(ctx context.Context, key []byte, a Approval) {
	err := s.post(ctx, key, a)
	for attempt := 1; err != nil && attempt < webhookAttempts; attempt++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(250 * time.Millisecond << (2 * (attempt - 1))):
		}
		err = s.post(ctx, key, a)
	}
	if err != nil {
		s.cfg.DB.Logger().Error("the approval webhook failed", "approval", a.ID, "error", err)
	}
}

func (s *Service) post(ctx context.Context, key []byte, a Approval) error {
	body, err := json.Marshal(struct {
		Type      string    `json:"type"`
		Timestamp time.Time `json:"timestamp"`
		Data      Approval  `json:"data"`
	}{"approval.pending", a.CreatedAt, a})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, webhookTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.cfg.Webhook.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	sent := strconv.FormatInt(s.cfg.DB.Now().Unix(), 10)
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%s.%s", a.ID, sent, body)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Webhook-Id", a.ID)
	req.Header.Set("Webhook-Timestamp", sent)
	req.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	// The transport follows no redirect, and its errors leave out the URL, which may hold a secret.
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered %d", resp.StatusCode)
	}
	return nil
}
