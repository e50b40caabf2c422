package deeplinq

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/services"
	"github.com/deeplinq/deeplinq/vault"
)

// A localSource is a backend in this process.
type localSource struct {
	mcpgw.Source
	// orgs is nil for a built-in service, which holds no data of the operator's and so is offered
	// in every organization.
	orgs []string
}

type localSources []localSource

func newLocalSources(ctx context.Context, cfg Config, root vault.Secret) (all localSources, err error) {
	var builtIn []mcpgw.ToolBackend
	if s := cfg.Services; s != nil {
		if builtIn, err = services.New(services.Config{URLs: s.URLs, Disabled: s.Disabled, HandleKey: root.Derive("service-handles")}); err != nil {
			return nil, err
		}
	}
	for i, backend := range slices.Concat(builtIn, cfg.Backends, mcpgw.FuncBackends(cfg.Tools...)) {
		if backend == nil {
			return nil, fmt.Errorf("backend %d is nil", i-len(builtIn))
		}
		source, err := mcpgw.NewSource(ctx, backend, cfg.Scan[backend.Name()])
		if err != nil {
			return nil, err
		}
		if slices.Contains(all.names(), source.Name) {
			return nil, fmt.Errorf("two backends are named %q", source.Name)
		}
		s := localSource{Source: source}
		if orgs, named := cfg.Organizations[s.Name]; named {
			s.orgs = append([]string{}, orgs...)
		} else if i >= len(builtIn) {
			s.orgs = []string{authz.DefaultOrg}
		}
		all = append(all, s)
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(cfg.Scan)), maps.Keys(cfg.Organizations)) {
		if !slices.Contains(all.names(), name) {
			return nil, fmt.Errorf("there are settings for %q, which is not a backend or an enabled service", name)
		}
	}
	return all, nil
}

func (all localSources) names() (names []string) {
	for _, s := range all {
		names = append(names, s.Name)
	}
	return names
}

// connectable returns the backends that act with each user's own credential.
func (all localSources) connectable() (names []string) {
	for _, s := range all {
		if s.Connection != "" {
			names = append(names, s.Connection)
		}
	}
	return names
}

func (all localSources) offeredIn(org string) (sources []mcpgw.Source) {
	for _, s := range all {
		if s.orgs == nil || slices.Contains(s.orgs, org) {
			sources = append(sources, s.Source)
		}
	}
	return sources
}
