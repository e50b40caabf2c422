package control

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/store"
)

// stepLifetime is how long a step is remembered after it was last tried.
const stepLifetime = 7 * 24 * time.Hour

// A step is a call that its caller has named, so that repeating it is safe.
type step struct {
	// Key derives from the run, the name and the tool. It is what the backend is given.
	Key       string `json:"key"`
	Arguments string `json:"arguments"` // a keyed digest
	Attempts  int    `json:"attempts"`
	// InDoubt counts the attempts that may have run. Each is counted before it starts, and taken
	// off only if it is known to have done nothing.
	InDoubt int `json:"in_doubt"`
	// Result is the sealed, masked result, once the step has finished.
	Result    []byte    `json:"result,omitempty"`
	ExpiresAt time.Time `json:"expires_at"`
}

var stepSchema = store.Schema[step]{
	Kind: "step", Quiet: true,
	ID:        func(s *step) string { return s.Key },
	ExpiresAt: func(s *step) time.Time { return s.ExpiresAt },
}

func (p *Plane) digest(parts ...string) string {
	mac := hmac.New(sha256.New, p.stepKey)
	mac.Write([]byte(store.Key(parts...)))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// openStep returns the step that a call names, and its result if it has finished. It refuses a
// step that is not safe to try again.
func (p *Plane) openStep(ctx context.Context, tx *store.Txn, call *mcpgw.Admission) (s *step, replay []byte, err error) {
	arguments, err := jsonx.Canonical(call.Arguments)
	if err != nil {
		return nil, nil, err
	}
	// The binding keeps a server that takes over a slug from inheriting its steps.
	offer, _ := call.Authority.Offers.Get(call.Decision.Permission)
	key, digest := "step-"+p.digest(call.Run, call.Step, call.Event.Tool, offer.Binding), p.digest(string(arguments))
	s, err = p.steps.Read(ctx, tx, key)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return &step{Key: key, Arguments: digest}, nil, nil
	case err != nil:
		return nil, nil, err
	case s.Arguments != digest:
		return nil, nil, authz.Refuse(authz.KeyReused, "The idempotency key %q was already used with other arguments", call.Step)
	case s.Result != nil:
		replay, err = p.stepBox.Open(s.Result, s.Key)
		return s, replay, err
	case s.InDoubt > 0 && !call.Idempotent:
		return nil, nil, authz.Refuse(authz.OutcomeUnknown,
			"The outcome of step %q is unknown: it is still running, or was cut off. The tool is not idempotent, so it was not run again.", call.Step)
	}
	return s, nil, nil
}

// closeStep records how an attempt ended. The first result stands.
func (p *Plane) closeStep(ctx context.Context, tx *store.Txn, o mcpgw.Outcome) error {
	s, err := p.steps.Read(ctx, tx, o.Ticket.Key)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil // it was swept while the call ran, and the event must be written all the same
	case err != nil || s.Result != nil:
		return err
	case o.Result != nil:
		s.Result = p.stepBox.Seal(o.Result, s.Key)
	case mcpgw.MayHaveRun(o.Event.Reason):
		return nil
	default:
		s.InDoubt--
	}
	p.steps.Put(tx, s)
	return nil
}
