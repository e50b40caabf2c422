package delegation

import (
	"context"
	"time"

	"github.com/deeplinq/deeplinq/authz"
)

// An Allowance is what is left of one of a delegation's own budgets.
type Allowance struct {
	Left, Limit int64
	// Period is the window of a rate limit, or zero for a budget that never refills.
	Period time.Duration
}

// Remaining returns the budgets of a delegation that [Service.Delegations] listed. Its calls also
// spend those of its ancestors.
func (s *Service) Remaining(ctx context.Context, d Delegation) ([]Allowance, error) {
	if d.Constraints.MaxUsage == 0 && d.Constraints.RateLimit == 0 {
		return nil, nil
	}
	hop, err := authz.Compile(d.Grant)
	if err != nil {
		return nil, err
	}
	budgets := hop.Limits()
	keys := make([]string, len(budgets))
	for i, b := range budgets {
		keys[i] = b.Key
	}
	counters, err := s.cfg.DB.Store().Counters(ctx, s.cfg.DB.Now(), keys)
	all := make([]Allowance, len(counters))
	for i, b := range budgets[:len(counters)] {
		all[i] = Allowance{max(b.Limit-counters[i].Used, 0), b.Limit, b.Period}
	}
	return all, err
}
