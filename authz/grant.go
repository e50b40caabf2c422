package authz

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

const (
	defaultLifetime   = 8 * time.Hour
	defaultRatePeriod = 3600
	maxHours          = 10 * 366 * 24
	maxRules          = 1000
	maxRuleWeight     = 100_000 // of all a grant's rules together
)

// Constraints limit a grant. The zero value lasts 8 hours and has no other limit. Where a
// constraint names permissions it may use patterns, and each must match something in the grant.
type Constraints struct {
	// ExpiresInHours is the lifetime. UntilRevoked removes it.
	ExpiresInHours float64 `json:"expires_in_hours,omitzero" required:"false" exclusiveMinimum:"0"`
	UntilRevoked   bool    `json:"until_revoked,omitzero" required:"false"`

	// RateLimit is the calls allowed per RatePeriodSeconds (default 3600), counted from the first
	// call of each period. MaxUsage is the calls allowed in all. Both include descendants' calls.
	RateLimit         int64 `json:"rate_limit,omitzero" required:"false" minimum:"1"`
	RatePeriodSeconds int64 `json:"rate_period_seconds,omitzero" required:"false" minimum:"1"`
	MaxUsage          int64 `json:"max_usage,omitzero" required:"false" minimum:"1"`

	// RequireApproval lists permissions whose every call waits for a person.
	RequireApproval []Permission `json:"require_approval,omitempty"`
	// Arguments holds a JSON Schema that calls must satisfy. Each property it names is required.
	Arguments map[Permission]json.RawMessage `json:"arguments,omitempty"`
	// ApproveUnless is like Arguments, but a call that fails waits for a person.
	ApproveUnless map[Permission]json.RawMessage `json:"approve_unless,omitempty"`
}

// Expiry returns when a grant made at now ends, or zero for never.
func (c Constraints) Expiry(now time.Time) time.Time {
	switch {
	case c.UntilRevoked:
		return time.Time{}
	case c.ExpiresInHours == 0:
		return now.Add(defaultLifetime)
	}
	return now.Add(time.Duration(c.ExpiresInHours * float64(time.Hour)).Round(time.Millisecond))
}

func (c Constraints) validate() error {
	switch {
	case !(c.ExpiresInHours >= 0 && c.ExpiresInHours <= maxHours): // NaN fails too
		return Errorf(ErrInvalid, "expires_in_hours must be above 0 and at most %d", maxHours)
	case c.UntilRevoked && c.ExpiresInHours != 0:
		return Errorf(ErrInvalid, "Give expires_in_hours or until_revoked, not both")
	case c.RateLimit < 0 || c.MaxUsage < 0:
		return Errorf(ErrInvalid, "rate_limit and max_usage must be at least 1")
	case c.RatePeriodSeconds < 0 || c.RatePeriodSeconds > maxHours*3600:
		return Errorf(ErrInvalid, "rate_period_seconds must be between 1 and %d", maxHours*3600)
	case c.RatePeriodSeconds != 0 && c.RateLimit == 0:
		return Errorf(ErrInvalid, "rate_period_seconds needs a rate_limit")
	case len(c.Arguments)+len(c.ApproveUnless) > maxRules:
		return Errorf(ErrInvalid, "A grant takes at most %d argument rules", maxRules)
	}
	return nil
}

// A Kind says how a grant was made.
type Kind string

// The kinds of grant.
const (
	KindDelegation Kind = "delegation" // by a user or an agent, to an agent
	KindStanding   Kind = "standing"   // by a user, tool by tool, with no expiry
	KindTask       Kind = "task"       // by an agent, to itself
	KindCaveat     Kind = "caveat"     // offline, by whoever held a delegation token
)

// A Grant is one hop of authority.
type Grant struct {
	ID   string `json:"id"`
	Kind Kind   `json:"kind"`
	// Agent receives the grant.
	Agent string `json:"agent_id"`
	// Permissions are exact and sorted.
	Permissions []Permission `json:"permissions"`
	Constraints Constraints  `json:"constraints,omitzero"`
	// ExpiresAt is zero for a grant that lasts until it is revoked.
	ExpiresAt time.Time `json:"expires_at,omitzero"`

	// Usage caps the calls under single permissions.
	Usage map[Permission]int64 `json:"usage,omitempty"`
	// Bindings holds each permission's [Offer.Binding] as it was when the grant was made.
	Bindings map[Permission]string `json:"bindings,omitempty"`
	// Auto holds the [Offer.Revision] at which the user let an external tool run unattended.
	Auto map[Permission]int64 `json:"auto,omitempty"`
}

// A Hop is a grant, compiled for deciding.
type Hop struct {
	Grant
	// Ended, if not empty, is why the grant no longer holds.
	Ended Reason

	terms   map[Permission]*terms
	budgets []Budget
	weight  int // of its argument rules
}

// terms are a grant's conditions on one permission.
type terms struct {
	binding           string
	auto              int64
	approval          bool
	arguments, unless []*jsonx.Schema
	usage             int64
}

// Compile checks g and prepares it. A rule that could not be evaluated is an [ErrInvalid] error.
func Compile(g Grant) (*Hop, error) {
	c := g.Constraints
	if err := c.validate(); err != nil {
		return nil, err
	}
	h := &Hop{Grant: g, terms: make(map[Permission]*terms, len(g.Permissions))}
	all := make([]terms, len(g.Permissions))
	for i, p := range g.Permissions {
		all[i] = terms{binding: g.Bindings[p], auto: g.Auto[p], usage: g.Usage[p]}
		h.terms[p] = &all[i]
	}
	if err := h.each("require_approval", c.RequireApproval, func(t *terms) { t.approval = true }); err != nil {
		return nil, err
	}
	if err := h.addRules("arguments", c.Arguments, func(t *terms) *[]*jsonx.Schema { return &t.arguments }); err != nil {
		return nil, err
	}
	if err := h.addRules("approve_unless", c.ApproveUnless, func(t *terms) *[]*jsonx.Schema { return &t.unless }); err != nil {
		return nil, err
	}
	if c.MaxUsage > 0 {
		h.budgets = append(h.budgets, Budget{Key: g.ID + "/usage", Limit: c.MaxUsage})
	}
	if c.RateLimit > 0 {
		period := time.Duration(cmp.Or(c.RatePeriodSeconds, defaultRatePeriod)) * time.Second
		h.budgets = append(h.budgets, Budget{Key: g.ID + "/rate", Limit: c.RateLimit, Period: period})
	}
	return h, nil
}

// each visits the terms that a constraint names. A name that matches nothing is a mistake which
// would leave the intended permission unconstrained.
func (h *Hop) each(constraint string, names []Permission, visit func(*terms)) error {
	// Tasks and standing grants store exact names. Elsewhere a pattern stays one, or a server
	// could lift "mcp:crm:*" from its other tools by naming one of them "*".
	matched, unmatched := expand(names, h.Permissions, h.Kind == KindTask || h.Kind == KindStanding)
	if len(unmatched) > 0 {
		return Errorf(ErrInvalid, "%s names %.100q, which is not among the permissions granted", constraint, unmatched[0])
	}
	for _, p := range matched {
		visit(h.terms[p])
	}
	return nil
}

func (h *Hop) addRules(constraint string, rules map[Permission]json.RawMessage, list func(*terms) *[]*jsonx.Schema) error {
	for _, name := range slices.Sorted(maps.Keys(rules)) {
		schema, err := jsonx.CompileRule(rules[name])
		if err != nil {
			return Errorf(ErrInvalid, "The %s rule for %.100q cannot be evaluated: %v", constraint, name, err)
		}
		if h.weight += schema.Weight(); h.weight > maxRuleWeight {
			return Errorf(ErrInvalid, "Together, the grant's argument rules are too complex")
		}
		if err := h.each(constraint, []Permission{name}, func(t *terms) { *list(t) = append(*list(t), schema) }); err != nil {
			return err
		}
	}
	return nil
}

// Names reports whether the grant names p, whether or not it still holds.
func (h *Hop) Names(p Permission) bool { return h != nil && h.terms[p] != nil }
