package authz

import "slices"

// Limits returns the grant's own counters that every call under it spends from.
func (h *Hop) Limits() []Budget { return slices.Clone(h.budgets) }
