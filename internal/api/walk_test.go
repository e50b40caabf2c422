package api_test

import (
	"cmp"
	"crypto/rand"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
)

// A walk sends the fixtures as one caller after another.
type walk struct {
	site
	doc             document
	objects, values map[string]string
	// own holds the first organization's token of each kind.
	own       map[string]string
	taskToken string
}

var (
	placeholder   = regexp.MustCompile(`[$%][a-z]+`)
	pathParameter = regexp.MustCompile(`\{\w+\}`)
)

// send makes the fixture's request about the given objects, and checks the reply against the document.
func (w walk) send(t *testing.T, f fixture, objects map[string]string, token string, headers ...string) harness.Reply {
	t.Helper()
	key, _ := newKey(t)
	values := map[string]string{"key": key, "fresh": "n" + strings.ToLower(rand.Text())}
	fill := func(text string) string {
		return placeholder.ReplaceAllStringFunc(text, func(p string) string {
			value := cmp.Or(objects[strings.TrimPrefix(p, "$")], values[p[1:]], w.values[p[1:]])
			require.NotEmpty(t, value, p)
			return value
		})
	}
	method, path, _ := strings.Cut(f.route, " ")
	parameter, query, _ := strings.Cut(fill(f.params), "?")
	var body any
	if f.body != "" {
		body = fill(f.body)
	}
	r := w.Do(method, pathParameter.ReplaceAllLiteralString(path, parameter)+"?"+query, token, body, slices.Concat(f.headers, headers)...)
	w.doc.check(t, f.route, r)
	return r
}

func (f fixture) kinds() []string    { return strings.Fields(f.takes) }
func (f fixture) namesObjects() bool { return strings.Contains(f.params+f.body, "$") }

// state returns all that the first organization can read, which includes its audit trail.
func (w walk) state(t *testing.T) map[string]string {
	state := map[string]string{}
	for _, f := range fixtures {
		if strings.HasPrefix(f.route, "GET ") && f.takes != "" && f.event == "" && !strings.HasSuffix(f.route, "/authorize") {
			state[f.route] = string(w.send(t, f, w.objects, w.own[f.kinds()[0]]).Want(200).Body)
		}
	}
	return state
}

// TestEveryRoute walks the OpenAPI document. A new route fails it until it has a fixture.
func TestEveryRoute(t *testing.T) {
	w := walk{site: start(t)}
	w.doc, w.own = w.document(), map[string]string{user: w.Admin, operator: harness.APIToken, service: harness.InternalToken}
	w.objects, w.values, w.own[agent], w.taskToken = w.populate()
	w.populateWorkloads(w.objects, w.values)
	member := w.NewUser("member@example.com", "member")

	require.True(t, t.Run("has a fixture and the guard that it states", w.coverage))
	before := w.state(t)
	for name, refusals := range map[string]func(*testing.T){
		"refuses other kinds of token":       w.wrongTokens,
		"is sealed from other organizations": w.otherOrganization,
		"keeps members to their own": func(t *testing.T) {
			for _, f := range fixtures {
				if f.member != 0 {
					assert.Equal(t, f.member, w.send(t, f, w.objects, member).Status, f.route)
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			refusals(t)
			assert.Equal(t, before, w.state(t))
		})
	}
	t.Run("succeeds and is audited", w.successes)
}

func (w walk) coverage(t *testing.T) {
	for route := range w.doc.routes {
		assert.True(t, slices.ContainsFunc(fixtures, func(f fixture) bool { return f.route == route }), "%s needs an entry in fixtures", route)
	}
	var public []string
	for _, f := range fixtures {
		assert.NotZero(t, w.doc.routes[f.route], "%s is not in the document", f.route)
		var documented []string
		for _, alternative := range w.doc.routes[f.route].Security {
			documented = slices.AppendSeq(documented, maps.Keys(alternative))
		}
		assert.ElementsMatch(t, f.kinds(), documented, f.route)
		if f.takes == "" {
			public = append(public, f.route)
		}
		if !strings.HasPrefix(f.route, "GET ") && !slices.Contains(unauditedWrites, f.route) {
			assert.NotEmpty(t, f.event, "%s must name its audit event", f.route)
		}
		if f.takes != "" && pathParameter.MatchString(f.route) && !strings.HasSuffix(f.route, "/authorize") {
			assert.True(t, f.namesObjects(), "%s must name its object with $", f.route)
		}
	}
	assert.ElementsMatch(t, publicRoutes, public)
}

func (w walk) wrongTokens(t *testing.T) {
	tokens := map[string]string{"none": "", "nonsense": "not-a-token"}
	maps.Copy(tokens, w.own)
	for _, f := range fixtures {
		if f.takes == "" {
			continue
		}
		for kind, token := range tokens {
			if !slices.Contains(f.kinds(), kind) {
				r := w.send(t, f, w.objects, token)
				assert.Equal(t, 401, r.Status, "%s with %s: %s", f.route, kind, r.Body)
				assert.Contains(t, r.Header.Get("WWW-Authenticate"), "Bearer", f.route)
			}
		}
		if !slices.Contains(f.kinds(), service) {
			assert.Equal(t, 401, w.send(t, f, w.objects, "", internal, harness.InternalToken).Status, f.route)
		}
		if !slices.Contains(f.kinds(), agent) {
			assert.Equal(t, 401, w.send(t, f, w.objects, w.taskToken).Status, f.route)
		} else if strings.Contains(f.route, "/tasks") || strings.Contains(f.route, "delegat") {
			assert.Equal(t, 403, w.send(t, f, w.objects, w.taskToken).Status, f.route)
		}
	}
}

func (w walk) otherOrganization(t *testing.T) {
	admin := w.NewOrg("second")
	w.Connect(admin, "notion", "ntn_second", "read_pages")
	a := w.NewAgent(admin, "second-agent")
	w.Delegate(admin, a, nil, search)
	tokens := map[string]string{user: admin, agent: w.Token(a, nil), operator: harness.APIToken, service: harness.InternalToken}

	for _, f := range fixtures {
		// The operator's own routes are about no organization, and a new password would end the token.
		if f.takes == operator || f.session || strings.HasSuffix(f.route, "/password") {
			continue
		}
		for _, kind := range f.kinds() {
			// The header must choose the organization for the operator, and for nobody else.
			org := []string{"X-Organization-ID", "default"}
			if kind == operator || kind == service {
				org[1] = "second"
			}
			foreign := w.send(t, f, w.objects, tokens[kind], org...)
			text := string(foreign.Body)
			if !f.namesObjects() {
				assert.Equal(t, cmp.Or(f.status, 200), foreign.Status, "%s with %s: %s", f.route, kind, text)
				for _, ours := range append(slices.Collect(maps.Values(w.objects)), harness.AdminEmail, "first-") {
					if ours != w.objects["service"] {
						assert.NotContains(t, text, ours, f.route)
					}
				}
				continue
			}
			for name, id := range w.objects {
				text = strings.ReplaceAll(text, id, missing[name])
			}
			absent := w.send(t, f, missing, tokens[kind], org...)
			assert.Equal(t, cmp.Or(f.foreign, 404), foreign.Status, "%s with %s: %s", f.route, kind, text)
			assert.Equal(t, absent.Status, foreign.Status, f.route)
			assert.Equal(t, string(absent.Body), text, f.route)
		}
	}
}

func (w walk) successes(t *testing.T) {
	for _, f := range fixtures {
		org := "default"
		if f.event == "organization_created" {
			org = "third"
		}
		count := func() int {
			// An organization that does not exist yet has no total.
			total := w.Do("GET", "/api/v1/audit/events?limit=1&event_type="+f.event, harness.APIToken, nil, "X-Organization-ID", org).Get("total")
			n, err := strconv.Atoi(cmp.Or(total, "0"))
			require.NoError(t, err)
			return n
		}
		want, token := count(), ""
		if f.event != "" {
			want++
		}
		if f.takes != "" {
			token = w.own[f.kinds()[0]]
		}
		if f.session {
			token = w.signIn().Get("token")
		}
		r := w.send(t, f, w.objects, token)
		assert.Equal(t, cmp.Or(f.status, 200), r.Status, "%s: %s", f.route, r.Body)
		assert.Equal(t, want, count(), "the %q events after %s", f.event, f.route)
	}
}
