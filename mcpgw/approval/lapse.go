package approval

import (
	"context"

	"github.com/deeplinq/deeplinq/store"
)

// open reports whether the call might still run.
func (r *record) open() bool { return r.Status == Pending || r.Status == Approved }

// settle brings a record's status up to date with the clock and with the tool's definition.
func (s *Service) settle(ctx context.Context, r *record) error {
	if !r.open() {
		return nil
	}
	if !s.cfg.DB.Now().Before(r.ExpiresAt) {
		r.Status = Expired
		return nil
	}
	if version, err := s.cfg.Version(ctx, r.Org, r.Tool); err != nil || version == r.Version {
		return err
	}
	// The approval may be newer than this process's view of the tool.
	if err := s.cfg.DB.CatchUp(ctx); err != nil {
		return err
	}
	version, err := s.cfg.Version(ctx, r.Org, r.Tool)
	if err == nil && version != r.Version {
		r.Status = Void
	}
	return err
}

// settleForGood settles records and stores the ones that lapsed. That keeps the indexes by status
// right, and keeps what someone saw as void from coming back when its server is enabled again.
func (s *Service) settleForGood(ctx context.Context, records ...*record) error {
	lapsed := map[*record]Status{}
	for _, r := range records {
		stored := r.Status
		if err := s.settle(ctx, r); err != nil {
			return err
		}
		if r.Status != stored {
			lapsed[r] = r.Status
		}
	}
	return s.cfg.Audit.Update(ctx, func(tx *store.Txn) error {
		for r, status := range lapsed {
			latest, err := s.records.Read(ctx, tx, r.ID)
			if err != nil {
				return err
			}
			if latest.open() {
				latest.Status = status
				s.records.Put(tx, latest)
			}
			*r = *latest
		}
		return nil
	})
}

// settleOpen is settleForGood for all of a user's open approvals, or with no user an organization's.
func (s *Service) settleOpen(ctx context.Context, org, user string) error {
	var records []*record
	for _, status := range [...]Status{Pending, Approved} {
		for r, err := range s.records.All(ctx, store.Query{Index: listedIndex(org, user, status)}) {
			if err != nil {
				return err
			}
			records = append(records, r)
		}
	}
	return s.settleForGood(ctx, records...)
}
