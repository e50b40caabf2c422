package api

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/deeplinq/deeplinq/delegation/ephemeral"
	"github.com/deeplinq/deeplinq/vault/secrets"
)

// SecretName is the path parameter of a secret's routes.
type SecretName struct {
	Name string `path:"name"`
}

type credentialID struct {
	ID string `path:"credential_id"`
}

type newSecret struct {
	Name     string          `json:"name"`
	Value    string          `json:"value"`
	Metadata json.RawMessage `json:"secret_metadata,omitzero" doc:"Any object. The proxy reads target_base_url and header."`
}

type secretReceipt struct {
	Name    string `json:"name"`
	Message string `json:"message"`
}

type secretList struct {
	Secrets []secrets.Secret `json:"secrets"`
	Count   int              `json:"count"`
}

type secretValue struct {
	secrets.Secret
	Value string `json:"value"`
}

func (s *server) secretRoutes() {
	route(s, op{"POST /api/v1/vault/store", people, http.StatusCreated, "Store or replace a secret (admin)"},
		func(ctx context.Context, c *caller, in *body[newSecret]) (secretReceipt, error) {
			return secretReceipt{in.Body.Name, "Secret stored successfully"}, s.Secrets.Put(ctx, c.Actor, in.Body.Name, in.Body.Value, in.Body.Metadata)
		})
	route(s, op{"GET /api/v1/vault/secrets", people, 0, "List secrets, without their values (admin)"},
		func(ctx context.Context, c *caller, _ *none) (secretList, error) {
			list, err := s.Secrets.List(ctx, c.Actor)
			return secretList{list, len(list)}, err
		})
	route(s, op{"GET /api/v1/vault/secrets/{name}/value", people, 0, "Get a secret's value (admin)"},
		func(ctx context.Context, c *caller, in *SecretName) (secretValue, error) {
			opened, err := s.Secrets.Reveal(ctx, c.Actor, in.Name)
			return secretValue{orZero(opened).Secret, orZero(opened).Value}, err
		})
	route(s, op{"DELETE /api/v1/vault/secrets/{name}", people, 0, "Delete a secret and both its shares (admin)"},
		func(ctx context.Context, c *caller, in *SecretName) (secretReceipt, error) {
			return secretReceipt{in.Name, "Secret deleted successfully"}, s.Secrets.Delete(ctx, c.Actor, in.Name)
		})
	route(s, op{"GET /api/v1/internal/secrets/{name}/share", internalToken, 0, "Get the control plane's share of a secret"},
		func(ctx context.Context, c *caller, in *SecretName) (secrets.Share, error) {
			return s.Secrets.Share(ctx, c.Actor, in.Name)
		})

	route(s, op{"POST /api/v1/vault/credentials", people, http.StatusCreated, "Issue an ephemeral credential (admin)"},
		func(ctx context.Context, c *caller, in *body[ephemeral.Request]) (ephemeral.Credential, error) {
			return s.Credentials.Issue(ctx, c.Actor, in.Body)
		})
	route(s, op{"GET /api/v1/vault/credentials/{credential_id}/verify", public, 0, "Check an ephemeral credential"},
		func(ctx context.Context, _ *caller, in *credentialID) (ephemeral.Credential, error) {
			return s.Credentials.Verify(ctx, in.ID)
		})
	route(s, op{"POST /api/v1/vault/credentials/{credential_id}/revoke", people, 0, "Revoke an ephemeral credential (admin)"},
		func(ctx context.Context, c *caller, in *credentialID) (ephemeral.Credential, error) {
			return s.Credentials.Revoke(ctx, c.Actor, in.ID)
		})
}
