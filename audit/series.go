package audit

import (
	"context"
	"time"

	"github.com/deeplinq/deeplinq/authz"
)

const maxIntervals = 100

// Calls counts the calls of one interval by how they ended.
type Calls struct {
	From                           time.Time
	Allowed, Refused, Held, Failed int
}

// Series counts the matching calls in n intervals of one length, from q.From on. It ignores q.To
// and q's paging.
func (l *Log) Series(ctx context.Context, by authz.Actor, q Query, interval time.Duration, n int) ([]Calls, error) {
	if q.From.IsZero() || interval <= 0 || n < 1 || n > maxIntervals {
		return nil, authz.Errorf(authz.ErrInvalid, "A series needs a start, and from 1 to %d intervals", maxIntervals)
	}
	series := make([]Calls, n)
	for i := range series {
		q.To = q.From.Add(interval - time.Nanosecond)
		sum, err := l.Summary(ctx, by, q)
		if err != nil {
			return nil, err
		}
		t := sum.ByType
		series[i] = Calls{q.From, t[ToolCall], t[PermissionDenied] + t[InjectionBlocked], t[ApprovalRequired], t[ToolError]}
		q.From = q.From.Add(interval)
	}
	return series, nil
}
