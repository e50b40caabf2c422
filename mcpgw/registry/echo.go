package registry

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

// Headers, queries and environments mix credentials with settings. An echoed credential must be
// removed, but a setting must not: "X-MCP-Toolsets: pull_requests" would cost its server every
// tool named after pull requests.
const (
	// minSecretBytes spares values such as "true".
	minSecretBytes = 8
	// minRandomBytes is the length from which a query value with a digit counts whatever its name.
	minRandomBytes = 20
)

var (
	credentialName = regexp.MustCompile(`(?i)token|secret|passw|credential|apikey|(^|[_-])(key|pat|pass|auth|authorization|bearer|cookie|dsn|sig|signature)$`)
	settingHeader  = regexp.MustCompile(`^(X-Mcp-.*|Accept.*|Content-Type|User-Agent|.*-Version)$`)
	authScheme     = regexp.MustCompile(`(?i)^(bearer|basic|token|apikey) +`)
)

// secretValues lists what a server must not be able to pass on by echoing it.
func (r *Registry) secretValues(rec *record, s *secrets) []string {
	var values []string
	for name, value := range s.Headers {
		if credentialName.MatchString(name) || !settingHeader.MatchString(name) {
			values = append(values, authScheme.ReplaceAllString(value, ""))
		}
	}
	for pair := range strings.SplitSeq(s.Query, "&") {
		name, value, named := strings.Cut(pair, "=")
		if !named {
			value = name
		}
		if credentialName.MatchString(name) || len(value) >= minRandomBytes && strings.ContainsAny(value, "0123456789") {
			decoded, _ := url.QueryUnescape(value) // a malformed value is still listed as it is
			values = append(values, value, decoded)
		}
	}
	if rec.Stdio {
		values = append(values, r.stdio[rec.Slug].secrets()...)
	}
	if values = longEnough(values); s.Bearer != "" {
		values = append(values, s.Bearer)
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// secrets returns the variables and options that are named like credentials, and URLs' passwords.
func (s StdioServer) secrets() []string {
	var values []string
	consider := func(name, value string) {
		if credentialName.MatchString(name) {
			values = append(values, value)
		}
		if u, err := url.Parse(value); err == nil {
			password, _ := u.User.Password()
			values = append(values, password)
		}
	}
	for name, value := range s.Env {
		consider(name, value)
	}
	var option string // the one that the next argument may belong to
	for _, arg := range s.Args {
		name, value, joined := strings.Cut(arg, "=")
		switch {
		case !strings.HasPrefix(arg, "-"):
			consider(option, arg)
			option = ""
		case joined:
			consider(name, value)
			option = ""
		default:
			option = arg
		}
	}
	return values
}

func longEnough(values []string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(v string) bool { return len(v) < minSecretBytes })
}

// scrubber removes the values and nothing else.
func scrubber(values []string) scan.Masker { return scan.Masker{Exempt: scan.All, Secrets: values} }
