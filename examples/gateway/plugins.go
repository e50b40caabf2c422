package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/vault"
)

type deployment struct {
	Environment string `json:"environment"`
}

// deployer is an [mcpgw.ToolBackend] with one tool.
type deployer struct{}

func (deployer) Name() string { return "ops" }

func (deployer) Tools(context.Context) ([]mcpgw.Tool, error) {
	return []mcpgw.Tool{{
		Name: "deploy", Description: "Deploy the latest build", Permission: "ops:releases:create",
		InputSchema: []byte(`{"type": "object", "required": ["environment"], "properties": {"environment": {"enum": ["staging", "production"]}}}`),
	}}, nil
}

func (deployer) Call(_ context.Context, call *mcpgw.Call) (json.RawMessage, error) {
	var d deployment
	if err := json.Unmarshal(call.Arguments, &d); err != nil {
		return nil, err
	}
	return mcpgw.TextResult(fmt.Sprintf("%s deployed to %s for %s", call.Agent, d.Environment, call.User)), nil
}

// freeze is an [authz.Policy] that closes one environment, whatever was delegated.
type freeze struct{ environment string }

func (f freeze) Decide(_ context.Context, req authz.Request) (authz.Verdict, error) {
	if req.Permission != "ops:releases:create" {
		return authz.Verdict{Effect: authz.Allow}, nil
	}
	var d deployment
	if err := json.Unmarshal(req.Arguments, &d); err != nil {
		return authz.Verdict{}, err
	}
	if d.Environment == f.environment {
		return authz.Verdict{Effect: authz.Deny, Rule: "freeze", Message: f.environment + " is frozen"}, nil
	}
	return authz.Verdict{Effect: authz.Allow}, nil
}

// memoryVault is a [vault.Vault] that stands in for a secret manager. A real one must outlive the
// process, since the engine cannot open its data again without it.
type memoryVault struct{ values sync.Map }

type versionedKey struct {
	vault.Key
	version string
}

func (v *memoryVault) Put(_ context.Context, key vault.Key, value []byte) (string, error) {
	version := rand.Text()
	v.values.Store(versionedKey{key, version}, bytes.Clone(value))
	return version, nil
}

func (v *memoryVault) Get(_ context.Context, key vault.Key, version string) ([]byte, error) {
	value, ok := v.values.Load(versionedKey{key, version})
	if !ok {
		return nil, vault.ErrNotFound
	}
	return bytes.Clone(value.([]byte)), nil
}

func (v *memoryVault) Delete(_ context.Context, key vault.Key, version string) error {
	v.values.Delete(versionedKey{key, version})
	return nil
}
