// Package attest lets a workload become an agent with the identity that its platform gives it, so
// that no key has to be handed out.
//
// The operator trusts an [Issuer] for one organization. An admin there writes a [Policy], which
// names one workload of that issuer and creates an agent for it. [Service.Bootstrap] then turns the
// workload's token into an expiring key of that agent. Without both, everything is refused.
package attest

import (
	"fmt"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/delegation"
	"github.com/deeplinq/deeplinq/store"
)

// Config configures a [Service]. Every field but Issuers is required.
type Config struct {
	DB      *store.DB
	Audit   *audit.Log
	Agents  delegation.Workloads
	Issuers []Issuer
}

// A Service manages attestation policies and bootstraps workloads. Errors that callers cause are of
// the kinds in package authz.
type Service struct {
	cfg     Config
	issuers []*issuer

	policies   *store.Table[policyRecord]
	joinTokens *store.Table[joinRecord]
	usedTokens *store.Table[usedToken]
}

// New checks the issuers and their files. It dials nothing: keys are fetched when a token needs them.
func New(cfg Config) (*Service, error) {
	s := &Service{
		cfg:        cfg,
		policies:   store.NewTable(cfg.DB, policySchema),
		joinTokens: store.NewTable(cfg.DB, joinSchema),
		usedTokens: store.NewTable(cfg.DB, usedSchema),
	}
	for n, trusted := range cfg.Issuers {
		i, err := newIssuer(trusted, cfg.DB, s.issuers)
		if err != nil {
			return nil, fmt.Errorf("trusted issuer %d: %w", n+1, err)
		}
		s.issuers = append(s.issuers, i)
	}
	return s, nil
}
