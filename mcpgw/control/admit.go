package control

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpwire"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/approval"
	"github.com/deeplinq/deeplinq/store"
)

const (
	// finishMargin is how long after its timeout a call may still be finished by its own process.
	finishMargin = time.Minute
	// counterMargin keeps a budget's counter past its grant, for calls admitted at the last moment.
	counterMargin = 24 * time.Hour
)

// Affordable implements [mcpgw.ControlPlane].
func (p *Plane) Affordable(ctx context.Context, a *authz.Authority, permission authz.Permission) (*authz.Decision, error) {
	budgets := a.Budgets(permission)
	if len(budgets) == 0 {
		return nil, nil
	}
	keys := make([]string, len(budgets))
	for i, b := range budgets {
		keys[i] = b.Key
	}
	now := p.cfg.DB.Now()
	counters, err := p.cfg.DB.Store().Counters(ctx, now, keys)
	for i, counter := range counters {
		if counter.Used >= budgets[i].Limit {
			return new(budgets[i].Spent(permission, counter.ExpiresAt.Sub(now))), nil
		}
	}
	return nil, err
}

// Admit implements [mcpgw.ControlPlane].
func (p *Plane) Admit(ctx context.Context, call *mcpgw.Admission) (ticket mcpgw.Ticket, err error) {
	if err := p.cfg.Audit.Ready(ctx); err != nil {
		return ticket, err
	}
	var budgets []authz.Budget
	if call.Continuation == "" {
		budgets = call.Authority.Budgets(call.Decision.Permission)
	}
	var verdict approval.Verdict
	err = p.cfg.Audit.Update(ctx, func(tx *store.Txn) (err error) {
		ticket, verdict, err = p.admit(ctx, tx, call, budgets)
		return err
	})
	if full, ok := errors.AsType[*store.LimitError](err); ok {
		b := budgets[slices.IndexFunc(budgets, func(b authz.Budget) bool { return b.Key == full.Key })]
		err = b.Spent(call.Decision.Permission, full.ExpiresAt.Sub(p.cfg.DB.Now())).Err()
	} else if conflict, ok := errors.AsType[*store.ConflictError](err); ok && conflict.Kind == continuationSchema.Kind {
		err = authz.Refuse(authz.InvalidState, "This requestState has already been used")
	}
	if err != nil {
		return mcpgw.Ticket{}, err
	}
	if verdict.Asked != nil {
		p.cfg.Approvals.Announce(*verdict.Asked)
	}
	if verdict.Held != nil {
		return mcpgw.Ticket{}, verdict.Held
	}
	return ticket, nil
}

// admit builds the one transaction of an admission. For a plain read it stays empty.
func (p *Plane) admit(ctx context.Context, tx *store.Txn, call *mcpgw.Admission, budgets []authz.Budget) (ticket mcpgw.Ticket, verdict approval.Verdict, err error) {
	var s *step
	if call.Step != "" {
		if s, ticket.Replay, err = p.openStep(ctx, tx, call); err != nil {
			return ticket, verdict, err
		}
		if ticket.Key, ticket.Attempt = s.Key, s.Attempts; ticket.Replay != nil {
			return ticket, verdict, nil
		}
	}
	now := p.cfg.DB.Now()
	if call.Continuation != "" {
		store.NewTable(p.cfg.DB, continuationSchema).Put(tx, &usedContinuation{call.Continuation, now.Add(mcpgw.ContinuationLifetime + finishMargin)})
	} else if !call.Decision.Allowed || call.Approval != "" {
		if verdict, err = p.cfg.Approvals.Admit(ctx, tx, call); err != nil || verdict.Held != nil {
			return ticket, verdict, err
		}
		ticket.Approval = verdict.Used
	}
	for _, b := range budgets {
		tx.Spend(spend(b, now))
	}
	if s != nil {
		s.Attempts, s.InDoubt, s.ExpiresAt = s.Attempts+1, s.InDoubt+1, now.Add(stepLifetime)
		p.steps.Put(tx, s)
	}
	if !call.ReadOnly {
		ticket.Started = true
		err = appendStart(tx, *call.Event, ticket.Approval, now.Add(call.Timeout+finishMargin))
	}
	return ticket, verdict, err
}

func spend(b authz.Budget, now time.Time) store.Spend {
	s := store.Spend{Key: b.Key, Limit: b.Limit, Now: now}
	if b.Period > 0 {
		s.ExpiresAt = now.Add(b.Period)
	} else if !b.GrantEnds.IsZero() {
		s.ExpiresAt = b.GrantEnds.Add(counterMargin)
	}
	return s
}

// appendStart adds the record that stands for a call until it finishes, and for good if it never does.
func appendStart(tx *store.Txn, e audit.Event, approvalID string, until time.Time) error {
	e.Reason, e.ResultSummary, e.Approval = authz.OutcomeUnknown, mcpwire.StartSummary, approvalID
	start, err := e.Encode()
	start.PendingUntil = until
	tx.Append(start)
	return err
}

// Finish implements [mcpgw.ControlPlane].
func (p *Plane) Finish(ctx context.Context, o mcpgw.Outcome) error {
	event, err := o.Event.Encode()
	if err != nil {
		return err
	}
	event.Settles = o.Ticket.Started
	if o.Ticket.Key != "" && o.Ticket.Replay == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishMargin)
		defer cancel()
		err := p.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
			tx.Append(event)
			return p.closeStep(ctx, tx, o)
		})
		// If repeats keep changing the step, this attempt stays in doubt, but it still gets its record.
		if _, contended := errors.AsType[*store.ConflictError](err); !contended {
			return err
		}
	}
	return p.cfg.Audit.Commit(ctx, &store.Tx{Events: []store.Event{event}})
}

// A usedContinuation keeps a requestState from being presented twice.
type usedContinuation struct {
	ID        string    `json:"id"`
	ExpiresAt time.Time `json:"expires_at"`
}

var continuationSchema = store.Schema[usedContinuation]{
	Kind: "continuation", Quiet: true,
	ID:        func(c *usedContinuation) string { return c.ID },
	ExpiresAt: func(c *usedContinuation) time.Time { return c.ExpiresAt },
}
