package approval

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"strconv"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/store"
)

// maxWaiting bounds the calls that one agent can have pending for one user.
const maxWaiting = 100

// A Verdict is what [Service.Admit] made of a call.
type Verdict struct {
	// Used is the id of the approval that the transaction uses up.
	Used string
	// Held, if not nil, refuses the call. The transaction must still be committed.
	Held *authz.Refusal
	// Asked is the approval that the transaction creates, if any. Announce it after the commit.
	Asked *Approval
}

// Admit uses up a call's approval in tx or, if it has none, asks for one.
func (s *Service) Admit(ctx context.Context, tx *store.Txn, call *mcpgw.Admission) (Verdict, error) {
	fingerprint, err := s.fingerprint(call)
	if err != nil {
		return Verdict{}, err
	}
	r, err := s.current(ctx, tx, call, fingerprint)
	if err != nil {
		return Verdict{}, err
	}
	switch {
	case r == nil:
		return s.ask(ctx, tx, call, fingerprint)
	case r.Status == Pending:
		return Verdict{Held: s.held(call, r.ID)}, nil
	case r.Status == Denied:
		refusal := authz.Refuse(authz.ApprovalDenied, "A person denied this call (approval %s). Do not repeat it.", r.ID)
		refusal.Permission, refusal.ApprovalID = call.Decision.Permission, r.ID
		return Verdict{Held: refusal}, nil
	}
	r.Status = Used
	s.records.Put(tx, r)
	return Verdict{Used: r.ID}, nil
}

// fingerprint is keyed, so that a reader of the database cannot test guesses at the arguments.
func (s *Service) fingerprint(call *mcpgw.Admission) (string, error) {
	arguments, err := jsonx.Canonical(call.Arguments)
	a := call.Authority
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte(store.Key(a.Org, a.User, a.Agent, call.Run, call.Event.Tool, call.Version, strconv.FormatBool(call.Decision.AdminOnly))))
	mac.Write(arguments)
	return hex.EncodeToString(mac.Sum(nil)), err
}

// current returns the pending, approved or denied approval of a call, or nil if it needs a new one.
// A resumed call has no second chance: it gets an error instead.
func (s *Service) current(ctx context.Context, tx *store.Txn, call *mcpgw.Admission, fingerprint string) (*record, error) {
	id := call.Approval
	var r *record
	var err error
	if id == "" {
		r, err = s.claimant(ctx, tx, fingerprint)
	} else {
		r, err = s.read(ctx, tx, id)
		r, err = found(r, err, askedBy(call.Authority.Principal))
	}
	if r == nil || err != nil {
		return nil, err
	}
	if r.Status == Denied && !s.cfg.DB.Now().Before(r.ExpiresAt) {
		r.Status = Expired
	}
	live := r.open() || r.Status == Denied
	switch {
	case live && r.Fingerprint == fingerprint:
		return r, nil
	case call.Approval == "":
		return nil, nil
	case live:
		return nil, authz.Errorf(authz.ErrConflict, "Approval %s was asked for under another grant or rule; make the call again", id)
	}
	return nil, authz.Errorf(authz.ErrConflict, "Approval %s is already %s", id, r.Status)
}

func (s *Service) ask(ctx context.Context, tx *store.Txn, call *mcpgw.Admission, fingerprint string) (Verdict, error) {
	p, d, now := call.Authority.Principal, call.Decision, s.cfg.DB.Now()
	seat, err := s.freeSeat(ctx, tx, p)
	if err != nil {
		return Verdict{}, err
	}
	r := &record{
		Approval: Approval{
			ID: ident.New("apr"), Status: Pending, Org: p.Org, Agent: p.Agent, User: p.User, Grant: call.Run, Tool: call.Event.Tool,
			Permission: d.Permission, Reason: mcpgw.RecordedText(d.String()), AdminOnly: d.AdminOnly, CreatedAt: now, ExpiresAt: now.Add(Lifetime),
		},
		Fingerprint: fingerprint, Version: call.Version, Step: call.Step,
	}
	s.records.Put(tx, r)
	s.arguments.Put(tx, &sealedArguments{r.ID, s.box.Seal(call.Arguments, r.ID), r.ExpiresAt.Add(keepEnded + Lifetime)}) // never swept before r
	s.claims.Put(tx, &claim{fingerprint, r.ID, r.ExpiresAt})
	s.claims.Put(tx, &claim{seat, r.ID, r.ExpiresAt})
	return Verdict{Held: s.held(call, r.ID), Asked: &r.Approval}, nil
}

func (s *Service) held(call *mcpgw.Admission, id string) *authz.Refusal {
	refusal := &authz.Refusal{Decision: call.Decision, ApprovalID: id, URL: s.url(id)}
	// A resumed call waits for its approval even if the rule that asked for it has since gone.
	refusal.Allowed, refusal.Reason = false, authz.ApprovalRequired
	return refusal
}

// freeSeat returns one of an agent's maxWaiting seats that no pending approval holds. Seats keep
// the limit exact across replicas, and a random order keeps concurrent calls from colliding.
func (s *Service) freeSeat(ctx context.Context, tx *store.Txn, p authz.Principal) (string, error) {
	for _, n := range rand.Perm(maxWaiting) {
		seat := store.Key("seat", p.Agent, p.User, strconv.Itoa(n))
		if r, err := s.claimant(ctx, tx, seat); err != nil || r == nil || r.Status != Pending {
			return seat, err
		}
	}
	return "", authz.Refuse(authz.TooManyApprovals, "This agent already has %d calls waiting for approval", maxWaiting)
}

// claimant returns the approval that last took a key, or nil.
func (s *Service) claimant(ctx context.Context, tx *store.Txn, key string) (*record, error) {
	c, err := s.claims.Read(ctx, tx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return s.read(ctx, tx, c.Approval)
}

func (s *Service) read(ctx context.Context, tx *store.Txn, id string) (*record, error) {
	r, err := s.records.Read(ctx, tx, id)
	if err != nil {
		return nil, err
	}
	return r, s.settle(ctx, r)
}
