package authz

import (
	"fmt"
	"time"
)

// A Budget is a counter that a call must spend from.
type Budget struct {
	Key   string
	Limit int64
	// Period is the window of a rate limit, or zero for a budget that never refills.
	Period time.Duration
	// GrantEnds is when the counter stops mattering, or zero for never.
	GrantEnds time.Time

	hop      *Hop
	position int
}

// Budgets returns the counters of every hop that a permitted call under p spends from.
func (a *Authority) Budgets(p Permission) []Budget {
	var all []Budget
	for position, h := range a.Chain(p) {
		start := len(all)
		if t := h.terms[p]; t != nil && t.usage > 0 {
			all = append(all, Budget{Key: h.ID + "/usage/" + string(p), Limit: t.usage})
		}
		all = append(all, h.budgets...)
		for i := start; i < len(all); i++ {
			all[i].hop, all[i].position, all[i].GrantEnds = h, position, h.ExpiresAt
		}
	}
	return all
}

// Spent explains a call under p that found b full. The counter refills after the given wait.
func (b Budget) Spent(p Permission, wait time.Duration) Decision {
	if b.Period == 0 {
		d := b.hop.decision(BudgetSpent, p, b.position, "max_usage")
		d.Detail = fmt.Sprintf("all %d calls are used", b.Limit)
		return d
	}
	d := b.hop.decision(RateLimited, p, b.position, "rate_limit")
	d.RetryAfter = max(wait+time.Second-1, time.Second).Truncate(time.Second)
	d.Detail = fmt.Sprintf("%d calls per %s; retry in %s", b.Limit, b.Period, d.RetryAfter)
	return d
}
