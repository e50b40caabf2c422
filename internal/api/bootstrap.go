package api

import (
	"context"

	"github.com/deeplinq/deeplinq/delegation/attest"
)

// BootstrapOptions are what every bootstrap request may add.
type BootstrapOptions struct {
	PublicKey string `json:"public_key,omitempty" doc:"An Ed25519 key in base64, PEM or OpenSSH form. With it, the reply has no private key."`
	Agent     string `json:"agent_id,omitempty" doc:"The agent that the workload expects, which chooses among policies that overlap"`
}

type kubernetesBootstrap struct {
	Token string `json:"sat" doc:"A projected service account token"`
	BootstrapOptions
}

type tokenBootstrap struct {
	Token string `json:"token"`
	BootstrapOptions
}

type dockerBootstrap struct {
	Container string `json:"container_id,omitempty" doc:"Recorded in the audit trail; it proves nothing"`
	Token     string `json:"runtime_token" doc:"A join token"`
	BootstrapOptions
}

type attestRequest struct {
	Platform attest.Platform `json:"platform" doc:"kubernetes, aws, azure, gcp, github, oidc or docker"`
	Token    string          `json:"token"`
	BootstrapOptions
}

type bootstrapped struct {
	Agent      string `json:"agent_id"`
	PrivateKey []byte `json:"private_key_b64,omitempty" doc:"The key's 32-byte seed"`
	PublicKey  []byte `json:"public_key_b64"`
	ExpiresIn  int64  `json:"expires_in"`
}

type attested struct {
	Agent      string `json:"agent_id"`
	PrivateKey []byte `json:"private_key,omitempty" doc:"The key's 32-byte seed"`
	PublicKey  []byte `json:"public_key"`
	ExpiresIn  int64  `json:"expires_in"`
}

func (s *server) bootstrap(ctx context.Context, r attest.Request, options BootstrapOptions) (bootstrapped, error) {
	r.PublicKey, r.Agent = options.PublicKey, options.Agent
	key, err := s.Attestation.Bootstrap(ctx, r)
	return bootstrapped{key.Agent, key.Seed, key.Public, s.secondsUntil(key.ExpiresAt)}, err
}

func (s *server) bootstrapRoutes() {
	const base = "POST /api/v1/auth/bootstrap/"
	route(s, op{base + "kubernetes", public, 0, "Exchange a service account's token for an expiring key"},
		func(ctx context.Context, _ *caller, in *body[kubernetesBootstrap]) (bootstrapped, error) {
			return s.bootstrap(ctx, attest.Request{Platform: attest.Kubernetes, Token: in.Body.Token}, in.Body.BootstrapOptions)
		})
	for _, platform := range []attest.Platform{attest.AWS, attest.Azure, attest.GCP, attest.GitHub, attest.OIDC} {
		route(s, op{base + string(platform), public, 0, "Exchange a workload's token for an expiring key (" + string(platform) + ")"},
			func(ctx context.Context, _ *caller, in *body[tokenBootstrap]) (bootstrapped, error) {
				return s.bootstrap(ctx, attest.Request{Platform: platform, Token: in.Body.Token}, in.Body.BootstrapOptions)
			})
	}
	route(s, op{base + "docker", public, 0, "Exchange a join token for an expiring key"},
		func(ctx context.Context, _ *caller, in *body[dockerBootstrap]) (bootstrapped, error) {
			return s.bootstrap(ctx, attest.Request{Platform: attest.Docker, Token: in.Body.Token, Container: in.Body.Container}, in.Body.BootstrapOptions)
		})
	route(s, op{"POST /api/v1/bootstrap/attest", public, 0, "Exchange any platform's token for an expiring key"},
		func(ctx context.Context, _ *caller, in *body[attestRequest]) (attested, error) {
			key, err := s.bootstrap(ctx, attest.Request{Platform: in.Body.Platform, Token: in.Body.Token}, in.Body.BootstrapOptions)
			return attested(key), err
		})
}
