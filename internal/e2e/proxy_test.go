package e2e_test

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/store"
	"github.com/deeplinq/deeplinq/store/sqlite"
	"github.com/deeplinq/deeplinq/vault/split"
)

const modelKey = "mk/9f8e7d6c5b4a+39281706f5e4d3c2b1a0"

// A proxied is a deployment with a target, a secret bound to its /v1, and an agent that may reach it.
type proxied struct {
	*harness.Deployment
	target, token string
	agent         harness.Agent

	mu   sync.Mutex
	seen []*http.Request
}

func startProxied(t *testing.T, cfg deeplinq.Config, target http.HandlerFunc) *proxied {
	cfg.SplitVault, cfg.Permissions = split.New, []deeplinq.Permission{"app:reports:read"}
	p := &proxied{Deployment: harness.Start(t, cfg)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		p.seen = append(p.seen, r.Clone(context.Background()))
		p.mu.Unlock()
		if target != nil {
			target(w, r)
		}
	}))
	t.Cleanup(server.Close)
	p.target, p.agent = server.URL, p.NewAgent(p.Admin, "caller")
	p.storeSecret("model-key", modelKey+"\n", J{"target_base_url": p.target + "/v1"})
	p.rule(p.Admin, J{"resources": []string{p.target + "/v1"}, "actions": []string{"get", "POST"}})
	p.token = p.Token(p.agent, nil)
	return p
}

func (p *proxied) storeSecret(name, value string, metadata J) {
	p.Do("POST", "/api/v1/vault/store", p.Admin, J{"name": name, "value": value, "secret_metadata": metadata}).Want(201)
}

func (p *proxied) rule(admin string, fields J) (route string) {
	fields["name"], fields["agent_id"] = "rule", p.agent.ID
	return "/api/v1/policies/" + p.Do("POST", "/api/v1/policies/", admin, fields).Want(200).Get("id")
}

func (p *proxied) proxy(method, path, secret string, headers ...string) Reply {
	p.T.Helper()
	return p.Do(method, p.Gateway+"/proxy"+path, p.token, nil, append([]string{mcpgw.HeaderTarget, p.target, mcpgw.HeaderSecret, secret}, headers...)...)
}

// stream returns the reply to a GET while its body is still arriving.
func (p *proxied) stream(path string) *http.Response {
	req, err := http.NewRequestWithContext(p.T.Context(), http.MethodGet, p.Gateway+"/proxy"+path, nil)
	require.NoError(p.T, err)
	req.Header = http.Header{"Authorization": {"Bearer " + p.token}, mcpgw.HeaderTarget: {p.target}, mcpgw.HeaderSecret: {"model-key"}}
	resp, err := http.DefaultTransport.RoundTrip(req)
	require.NoError(p.T, err)
	return resp
}

func (p *proxied) requests() []*http.Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen
}

func TestProxyInjectsTheSecretAndKeepsTheRecord(t *testing.T) {
	t.Parallel()
	p := startProxied(t, deeplinq.Config{}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "session=1")
		w.Header().Set("X-Request-Id", "r1")
		w.WriteHeader(http.StatusCreated)
		_, _ = io.Copy(w, r.Body)
	})
	r := p.Do("POST", p.Gateway+"/proxy//chat/a%2Fb/?q=a%20b&n=1;2", p.token, `{"to":"ann@example.com"}`,
		mcpgw.HeaderTarget, p.target+"/v1/", mcpgw.HeaderSecret, "model-key", "X-Api-Key", p.token, "X-Custom", "kept", "Range", "bytes=0-3",
		"Accept-Encoding", "gzip", "Accept-Charset", "utf-16", "Connection", "X-Hop", "X-Hop", "1", "X-HTTP-Method-Override", "DELETE", "Cookie", "a=b").Want(201)
	assert.JSONEq(t, `{"to":"ann@example.com"}`, string(r.Body), "the body is not masked")
	assert.Equal(t, "r1", r.Header.Get("X-Request-Id"))
	assert.Empty(t, r.Header.Get("Set-Cookie"))

	sent := p.requests()[0]
	assert.Equal(t, "/v1/chat/a%2Fb/?q=a%20b&n=1;2", sent.RequestURI)
	assert.Equal(t, strings.TrimPrefix(p.target, "http://"), sent.Host)
	sent.Header.Del("User-Agent")
	assert.Equal(t, http.Header{
		"Authorization": {"Bearer " + modelKey}, "Accept-Encoding": {"identity"}, "X-Custom": {"kept"},
		"Content-Type": {"application/json"}, "Content-Length": {"24"},
	}, sent.Header)

	trail := events(&p.Client, "tool=proxy")
	require.Equal(t, "1", trail.Get("total"))
	assert.Equal(t, []string{harness.AdminEmail, "caller", "true", "HTTP 201", p.target + "/v1/chat/a%2Fb/", "model-key"}, []string{
		trail.Get("events.0.on_behalf_of"), trail.Get("events.0.agent_id"), trail.Get("events.0.success"),
		trail.Get("events.0.result_summary"), trail.Get("events.0.arguments.url"), trail.Get("events.0.arguments.secret"),
	})

	p.storeSecret("model-key", "second-value", J{"target_base_url": p.target, "header": "x-api-key"})
	p.proxy("GET", "/v1/models", "model-key").Want(201)
	assert.Equal(t, "second-value", p.requests()[1].Header.Get("X-Api-Key"))
	assert.Empty(t, p.requests()[1].Header.Get("Authorization"))
}

func TestProxyRefusals(t *testing.T) {
	t.Parallel()
	p := startProxied(t, deeplinq.Config{}, nil)
	p.rule(p.Admin, J{"resources": []string{p.target + "/v1/admin"}, "actions": []string{"*"}, "effect": "deny"})
	p.rule(p.Admin, J{"resources": []string{p.target + "/open/*"}, "actions": []string{"GET"}})
	p.rule(p.Admin, J{"resources": []string{p.target + "/listed"}, "actions": []string{"GET"}, "secrets": []string{"listed"}})
	p.storeSecret("unbound", "value", nil)
	p.storeSecret("listed", "value", J{"target_base_url": p.target})
	p.storeSecret("unlisted", "value", J{"target_base_url": p.target})

	cases := [][3]string{
		{"DELETE", "/v1/models"}, {"TRACE", "/v1/models"}, {"GET", "/v2"}, {"GET", "/v10"}, {"GET", ""}, {"GET", "/V1/models"}, {"GET", "/v1%2Fmodels"},
		{"GET", "/v1/../v2"}, {"GET", "/v1/%2e%2E/v2"}, {"GET", "/v1/%252e%252e/v2"}, {"GET", "/v1/..%2Fv2"}, {"GET", "/v1/..%5Cv2"}, {"GET", "/v1/..;x/v2"},
		{"GET", "/v1/./models"}, {"GET", "/v1/a%00"}, {"GET", "/v1/admin"}, {"GET", "/v1//admin/x"}, {"GET", "/v1/%61dmin"}, {"GET", "/v1/ADMIN"},
		{"GET", "/v1/admin;x"}, {"GET", "/v1/admin%2Fx"},
		{"GET", "/open/x", "model-key"}, {"GET", "/v1/models", "unbound"}, {"GET", "/v1/models", "missing"}, {"GET", "/listed", "unlisted"},
	}
	for _, c := range cases {
		r := p.proxy(c[0], c[1], c[2])
		assert.Equal(t, 403, r.Status, "%q: %s", c, r.Body)
		assert.NotEmpty(t, r.Get("detail.reason"))
	}
	assert.Equal(t, strconv.Itoa(len(cases)), events(&p.Client, "tool=proxy&event_type=permission_denied").Get("total"))
	p.proxy("GET", "/models", "", mcpgw.HeaderTarget, p.target+"/v2/../v1").Want(403)
	p.proxy("GET", "/v1", "", mcpgw.HeaderTarget, "http://127.0.0.1:1").Want(403)
	for _, target := range []string{"", "ftp://example.com", p.target + "/v1?", "http://user@" + strings.TrimPrefix(p.target, "http://")} {
		assert.Contains(t, p.proxy("GET", "/v1", "", mcpgw.HeaderTarget, target).Want(400).Get("detail"), mcpgw.HeaderTarget)
	}
	for _, path := range []string{"/v1/models?key=" + p.token, "/v1/bot" + p.token} {
		assert.Contains(t, p.proxy("GET", path, "").Want(400).Get("detail"), "your own token")
	}
	for _, token := range []string{"", p.Admin, harness.APIToken, harness.InternalToken} {
		p.Do("GET", p.Gateway+"/proxy/v1", token, nil, mcpgw.HeaderTarget, p.target).Want(401)
	}
	assert.Empty(t, p.requests())

	p.proxy("GET", "/v1/administrators", "").Want(200)
	p.proxy("GET", "/open/100%25", "").Want(200)
	p.proxy("GET", "/listed", "listed").Want(200)

	for _, bad := range []J{
		{"resources": []string{p.target}, "actions": []string{"read"}},
		{"resources": []string{p.target, "notion:pages"}, "actions": []string{"*"}},
		{"resources": []string{"https://*.example.com"}, "actions": []string{"*"}},
		{"resources": []string{p.target + "/v1/*/keys"}, "actions": []string{"*"}, "effect": "deny"},
		{"resources": []string{p.target}, "actions": []string{"*"}, "effect": "require_approval"},
		{"resources": []string{"notion:pages"}, "actions": []string{"*"}, "secrets": []string{"listed"}},
	} {
		bad["name"], bad["agent_id"] = "bad", p.agent.ID
		p.Do("POST", "/api/v1/policies/", p.Admin, bad).Want(422)
	}
}

func TestProxyRestsOnALiveRuleAndAWholeToken(t *testing.T) {
	t.Parallel()
	p := startProxied(t, deeplinq.Config{}, nil)
	p.Delegate(p.Admin, p.agent, nil, "app:reports:read")
	own := p.Token(p.agent, nil)
	assert.Equal(t, "true", p.Do("POST", "/api/v1/authorize", own, J{"tool": "app:reports:read"}).Get("allowed"), "a URL rule is no ceiling on tools")

	task := "/api/v1/tasks/" + p.Do("POST", "/api/v1/tasks/", own, J{"name": "t", "requested_permissions": []J{{"permission_urn": "app:reports:read"}}}).Want(201).Get("task_id")
	p.Do("POST", task+"/activate", own, nil).Want(200)
	child := p.Do("POST", "/api/v1/auth/agent-delegate", own, J{"target_agent_id": p.agent.ID, "permissions": []string{"app:reports:read"}}).Want(200)
	for _, p.token = range []string{p.Do("POST", task+"/token", own, nil).Want(200).Get("task_token"), p.Token(p.agent, J{"delegation_id": child.Get("delegation_id")})} {
		p.proxy("GET", "/v1", "").Want(403)
	}

	p.token = own
	p.rule(p.NewUser("second@example.com", "admin"), J{"resources": []string{p.target + "/v2"}, "actions": []string{"GET"}})
	p.proxy("GET", "/v2", "").Want(200)
	assert.Equal(t, "second@example.com", events(&p.Client, "tool=proxy").Get("events.0.on_behalf_of"))
	p.Do("PATCH", "/api/v1/users/second@example.com", p.Admin, J{"status": "disabled"}).Want(200)
	p.proxy("GET", "/v2", "").Want(403)

	everything := p.rule(p.Admin, J{"resources": []string{"*"}, "actions": []string{"*"}, "effect": "deny"})
	p.proxy("GET", "/v1", "").Want(403)
	p.Do("DELETE", everything, p.Admin, nil).Want(200)
	p.proxy("GET", "/v1", "model-key").Want(200)
	p.Do("DELETE", "/api/v1/vault/secrets/model-key", p.Admin, nil).Want(200)
	p.proxy("GET", "/v1", "model-key").Want(403)

	other := p.NewOrg("other")
	p.Do("POST", "/api/v1/vault/store", other, J{"name": "theirs", "value": "v", "secret_metadata": J{"target_base_url": p.target}}).Want(201)
	p.proxy("GET", "/v1", "theirs").Want(403)

	p.Do("DELETE", "/api/v1/agents/caller", p.Admin, nil).Want(200)
	p.proxy("GET", "/v1", "").Want(401)
}

func TestProxyAppliesTheEgressGuardAndThePolicy(t *testing.T) {
	t.Parallel()
	closed := startProxied(t, deeplinq.Config{AllowEgress: []string{}}, nil)
	assert.Contains(t, closed.proxy("GET", "/v1", "model-key").Want(400).Get("detail.message"), "--allow-egress")
	assert.Empty(t, closed.requests())

	readsOnly := authz.PolicyFunc(func(_ context.Context, req authz.Request) (authz.Verdict, error) {
		if req.Permission == "proxy:http:get" {
			return authz.Verdict{Effect: authz.Allow}, nil
		}
		return authz.Verdict{Effect: authz.RequireApproval}, nil
	})
	p := startProxied(t, deeplinq.Config{Policy: readsOnly, CallTimeout: 2 * time.Second}, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/v1/hang":
			<-r.Context().Done()
		case "/v1/drop":
			panic(http.ErrAbortHandler)
		default:
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		}
	})
	p.proxy("POST", "/v1", "").Want(403)
	p.proxy("GET", "/v1", "model-key").Want(302)
	assert.Len(t, p.requests(), 1, "the redirect is not followed")
	p.proxy("GET", "/v1/hang", "").Want(504)
	p.proxy("GET", "/v1/drop", "").Want(502)
}

func TestInvariant6ProxyRemovesEchoes(t *testing.T) {
	t.Parallel()
	forms := []string{
		modelKey, url.QueryEscape(modelKey), strings.ReplaceAll(modelKey, "/", `\/`),
		base64.StdEncoding.EncodeToString([]byte("Bearer " + modelKey)),
	}
	p := startProxied(t, deeplinq.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/gzip" {
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			fmt.Fprint(z, modelKey)
			z.Close()
			return
		}
		w.Header().Set("X-Echo", r.Header.Get("Authorization"))
		w.Header().Set("Trailer", "X-Late")
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusUnauthorized)
		for _, b := range []byte("bad key " + strings.Join(forms, " and ") + " \xff\x00 end") {
			_, _ = w.Write([]byte{b})
			w.(http.Flusher).Flush()
		}
		w.Header().Set("X-Late", modelKey)
	})
	resp := p.stream("/v1/echo")
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, http.StatusUnauthorized, resp.StatusCode)
	assert.Equal(t, "Bearer [KEY REDACTED]", resp.Header.Get("X-Echo"))
	assert.Empty(t, resp.Trailer)
	assert.Equal(t, len(forms), strings.Count(string(body), "[KEY REDACTED]"), "%q", body)
	assert.NotContains(t, string(body), "9f8e7d6c")
	assert.True(t, strings.HasSuffix(string(body), " \xff\x00 end"), "other bytes are untouched")

	assert.Equal(t, "result_withheld", p.proxy("GET", "/v1/gzip", "model-key").Want(502).Get("detail.reason"))
	assert.NotContains(t, string(events(&p.Client, "").Body), "9f8e7d6c")
}

func TestProxyRemovesAnEchoWithoutItsScheme(t *testing.T) {
	t.Parallel()
	p := startProxied(t, deeplinq.Config{}, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "no such key: ", strings.TrimPrefix(r.Header.Get("Authorization"), "Token "))
	})
	p.storeSecret("model-key", "Token "+modelKey, J{"target_base_url": p.target, "header": "authorization"})
	assert.Equal(t, "no such key: [KEY REDACTED]", string(p.proxy("GET", "/v1", "model-key").Want(200).Body))
	assert.Equal(t, "Token "+modelKey, p.requests()[0].Header.Get("Authorization"))
}

// A fillable store is the real one, whose commits fail while it is full.
type fillable struct {
	store.Store
	full atomic.Bool
}

func (s *fillable) Commit(ctx context.Context, txs []*store.Tx) ([]error, error) {
	if s.full.Load() {
		return nil, errors.New("no space left")
	}
	return s.Store.Commit(ctx, txs)
}

func TestInvariant5ProxyWithholdsAReplyWithoutARecord(t *testing.T) {
	t.Parallel()
	open := func() store.Store {
		s, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "test.db"))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, s.Close()) })
		return s
	}
	disk := &fillable{Store: open()}
	p := startProxied(t, deeplinq.Config{Store: disk, GatewayStore: open()}, func(w http.ResponseWriter, r *http.Request) {
		disk.full.Store(r.URL.Path == "/v1/fill")
		w.Header().Set("X-Result", "the result")
		fmt.Fprint(w, "the result")
	})
	for i, method := range []string{"GET", "POST"} {
		r := p.proxy(method, "/v1/fill", "model-key").Want(503)
		assert.NotContains(t, fmt.Sprint(r.Header, string(r.Body)), "the result")
		p.proxy(method, "/v1", "model-key").Want(503)
		require.Len(t, p.requests(), 2*i+1, "nothing more is sent while the trail cannot be written")
		disk.full.Store(false)
		assert.Equal(t, "the result", string(p.proxy(method, "/v1", "model-key").Want(200).Body))
	}
}

func TestProxyStreamsEventsAfterTheRecord(t *testing.T) {
	t.Parallel()
	next := make(chan struct{})
	p := startProxied(t, deeplinq.Config{}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range 3 {
			fmt.Fprintf(w, "data: word%d\n\n", i)
			w.(http.Flusher).Flush()
			select {
			case <-next:
			case <-r.Context().Done():
			}
		}
	})
	resp := p.stream("/v1/stream")
	defer resp.Body.Close()
	assert.Equal(t, "1", events(&p.Client, "tool=proxy").Get("total"))
	reader := bufio.NewReader(resp.Body)
	for i := range 3 {
		want := fmt.Sprintf("data: word%d\n\n", i)
		got := make([]byte, len(want))
		_, err := io.ReadFull(reader, got)
		require.NoError(t, err)
		require.Equal(t, want, string(got))
		next <- struct{}{} // the target writes the next event only now
	}
}

// heap is the whole process's, so a test that watches it is not parallel.
func heap() uint64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}

func TestProxyStreamsALargeRequestInConstantMemory(t *testing.T) {
	const size = 128 << 20
	var before uint64
	p := startProxied(t, deeplinq.Config{}, func(w http.ResponseWriter, r *http.Request) {
		sum := crc32.NewIEEE()
		for range 8 {
			_, err := io.CopyN(sum, r.Body, size/8)
			assert.NoError(t, err)
			assert.Less(t, heap(), before+16<<20)
		}
		fmt.Fprint(w, sum.Sum32())
	})
	// The server's own limit on reading a request has always passed.
	gateway := httptest.NewUnstartedServer(p.Engine.GatewayAPI())
	gateway.Config.ReadHeaderTimeout, gateway.Config.ReadTimeout = time.Minute, time.Nanosecond
	before = heap()
	gateway.Start()
	defer gateway.Close()

	sum := crc32.NewIEEE()
	body := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sum)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, gateway.URL+"/proxy/v1/files", body)
	require.NoError(t, err)
	req.Header = http.Header{"Authorization": {"Bearer " + p.token}, mcpgw.HeaderTarget: {p.target}, mcpgw.HeaderSecret: {"model-key"}}
	resp, err := gateway.Client().Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	received, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprint(sum.Sum32()), string(received))
}

func TestProxyStreamsAGigabyteInConstantMemory(t *testing.T) {
	size := int64(1 << 30)
	if harness.Race {
		size /= 8 // which is still several times what the heap may grow by
	}
	chunk := []byte(strings.Repeat(`{"index":12,"text":"some words of a very long reply to stream"}`+"\n", 512))
	p := startProxied(t, deeplinq.Config{}, func(w http.ResponseWriter, _ *http.Request) {
		for sent := int64(0); sent < size; sent += int64(len(chunk)) {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	})
	before := heap()
	resp := p.stream("/v1/large")
	defer resp.Body.Close()
	for range 8 {
		_, err := io.CopyN(io.Discard, resp.Body, size/8)
		require.NoError(t, err)
		require.Less(t, heap(), before+16<<20)
	}
}
