package attest

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// A Platform is where a workload runs. It decides how tokens are checked and selectors are written.
type Platform string

// The platforms.
const (
	Kubernetes Platform = "kubernetes" // a projected service account token
	AWS        Platform = "aws"        // a token from sts:GetWebIdentityToken
	Azure      Platform = "azure"      // a managed identity's token
	GCP        Platform = "gcp"        // a service account's ID token
	GitHub     Platform = "github"     // a GitHub Actions job's ID token
	OIDC       Platform = "oidc"       // a JWT from any other issuer
	Docker     Platform = "docker"     // a join token from [Service.IssueJoinToken]
)

var (
	guid   = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	number = regexp.MustCompile(`^[0-9]+$`)
	arn    = regexp.MustCompile(`^arn:aws[a-z-]*:(iam|sts)::[0-9]{12}:[^\s*]+$`)
	label  = regexp.MustCompile(`^[a-z0-9.-]+$`)
	filled = regexp.MustCompile(`.`)
)

// rules are what is particular to a platform.
type rules struct {
	// prefix starts its agents' ids, and issuer is its default iss.
	prefix, issuer string
	algorithms     []string
	maxLife        time.Duration
	// singleUse accepts each jti once. Other platforms hand a restarted workload the same token.
	singleUse bool
	// facts checks a verified token's own claims, and returns what selectors may match.
	facts func(*issuer, *claims) (terms, error)

	// A selector has every required term in its form, one of anyOf if there are any, and may have
	// the optional ones. example is one such.
	required        map[string]*regexp.Regexp
	anyOf, optional []string
	example         string
}

// rulesFor returns a platform's usual spelling, and its rules.
func rulesFor(p Platform) (Platform, rules, error) {
	rs256 := []string{"RS256"}
	asymmetric := []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}
	switch p = Platform(strings.ToLower(strings.TrimSpace(string(p)))); p {
	case Kubernetes:
		return p, rules{
			prefix: "k8s", algorithms: asymmetric, maxLife: 24 * time.Hour, facts: kubernetesFacts,
			required: map[string]*regexp.Regexp{"namespace": label, "service_account": label}, optional: []string{"uid"},
			example: "namespace=prod,service_account=billing",
		}, nil
	case AWS:
		return p, rules{
			prefix: "aws", algorithms: []string{"RS256", "ES384"}, maxLife: time.Hour, facts: awsFacts,
			required: map[string]*regexp.Regexp{"arn": arn},
			example:  "arn=arn:aws:iam::123456789012:role/billing",
		}, nil
	case Azure:
		return p, rules{
			prefix: "azure", algorithms: rs256, maxLife: 48 * time.Hour, facts: azureFacts,
			required: map[string]*regexp.Regexp{"oid": guid}, optional: []string{"resource_id"},
			example: "oid=5f1c2a9e-7b3d-4c68-9a10-2e4d6f8b0c13",
		}, nil
	case GCP:
		return p, rules{
			prefix: "gcp", issuer: "https://accounts.google.com", algorithms: rs256, maxLife: time.Hour, facts: gcpFacts,
			required: map[string]*regexp.Regexp{"sub": number}, optional: []string{"email", "project_id", "zone", "instance_id"},
			example: "sub=104729000000000000001",
		}, nil
	case GitHub:
		return p, rules{
			prefix: "github", issuer: "https://token.actions.githubusercontent.com", algorithms: rs256, maxLife: 24 * time.Hour,
			singleUse: true, facts: githubFacts,
			required: map[string]*regexp.Regexp{"repository_id": number, "repository_owner_id": number},
			anyOf:    []string{"ref", "environment", "job_workflow_ref"},
			example:  "repository_id=456,repository_owner_id=123,ref=refs/heads/main",
		}, nil
	case OIDC:
		return p, rules{
			prefix: "oidc", algorithms: asymmetric, maxLife: 24 * time.Hour, facts: stringClaims,
			required: map[string]*regexp.Regexp{"sub": filled},
			example:  "sub=billing",
		}, nil
	case Docker:
		return p, rules{prefix: "docker", required: map[string]*regexp.Regexp{"name": filled}, example: "name=billing"}, nil
	}
	return p, rules{}, authz.Errorf(authz.ErrInvalid, "platform must be kubernetes, aws, azure, gcp, github, oidc or docker")
}

func kubernetesFacts(_ *issuer, c *claims) (terms, error) {
	k := jsonx.Get(c.raw, "kubernetes.io")
	namespace, account := text(k, "namespace"), text(k, "serviceaccount", "name")
	switch {
	case c.Subject != "system:serviceaccount:"+namespace+":"+account:
		return nil, refuse("it is not a service account's projected token")
	case len(c.Audience) > 1 || jsonx.Get(k, "warnafter") != nil:
		return nil, refuse("it is also meant for another service; project a token for this audience alone")
	}
	return terms{"namespace": namespace, "service_account": account, "uid": text(k, "serviceaccount", "uid")}, nil
}

// awsFacts leaves out the request's tags, which the caller chooses.
func awsFacts(_ *issuer, c *claims) (terms, error) {
	sts := jsonx.Get(c.raw, "https://sts.amazonaws.com/")
	if jsonx.Get(c.raw, "subject_mode") != nil || jsonx.Get(sts, "subject_mode") != nil || cmp.Or(text(sts, "principal_id"), c.Subject) != c.Subject {
		return nil, refuse("its sub must be the principal's ARN; request it without a SubjectMode")
	}
	return terms{"arn": c.Subject}, nil
}

func azureFacts(i *issuer, c *claims) (terms, error) {
	switch {
	case text(c.raw, "tid") != i.tenant:
		return nil, refuse("it is from another tenant")
	case jsonx.Get(c.raw, "scp") != nil:
		return nil, refuse("it is a user's, not a managed identity's")
	}
	return terms{"oid": strings.ToLower(text(c.raw, "oid")), "resource_id": strings.ToLower(text(c.raw, "xms_mirid"))}, nil
}

func gcpFacts(_ *issuer, c *claims) (terms, error) {
	facts := terms{"sub": c.Subject}
	if string(jsonx.Get(c.raw, "email_verified")) == "true" {
		facts["email"] = text(c.raw, "email")
	}
	for _, name := range []string{"project_id", "zone", "instance_id"} {
		facts[name] = text(c.raw, "google", "compute_engine", name)
	}
	return facts, nil
}

func githubFacts(i *issuer, c *claims) (terms, error) {
	switch event := text(c.raw, "event_name"); {
	case event == "" || c.ID == "":
		return nil, refuse("it needs an event_name and a jti")
	case strings.HasPrefix(event, "pull_request"):
		return nil, refuse("it is from a pull request, whose author may be anyone")
	}
	return stringClaims(i, c)
}

func stringClaims(_ *issuer, c *claims) (terms, error) {
	facts := terms{}
	err := jsonx.Members(c.raw, func(name, value []byte) error {
		facts[string(name)] = string(jsonx.Unquote(value))
		return nil
	})
	return facts, err
}
