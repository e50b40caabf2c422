package attest_test

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/client"
	"github.com/deeplinq/deeplinq/delegation/attest"
	"github.com/deeplinq/deeplinq/internal/harness"
	"github.com/deeplinq/deeplinq/internal/issuermock"
	"github.com/deeplinq/deeplinq/internal/jsonx"
)

// A cluster is a real kube-apiserver and etcd, which listen on and advertise only 127.0.0.1.
type cluster struct {
	url, caFile, adminToken string
}

func freePort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func run(t *testing.T, program string, args ...string) {
	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, &log, &log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		if err := cmd.Wait(); t.Failed() {
			t.Logf("%s: %v\n%s", program, err, log.Bytes()[max(0, log.Len()-3000):])
		}
	})
}

func startCluster(t *testing.T, bin string) *cluster {
	dir, port := t.TempDir(), freePort(t)
	c := &cluster{fmt.Sprint("https://127.0.0.1:", port), filepath.Join(dir, "apiserver.crt"), rand.Text()}
	etcd, peer := fmt.Sprint("http://127.0.0.1:", freePort(t)), fmt.Sprint("http://127.0.0.1:", freePort(t))
	signingKey := file(t, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(issuermock.OtherKey())}))
	users := file(t, []byte(c.adminToken+",admin,admin,system:masters\n"))
	run(t, filepath.Join(bin, "etcd"), "--data-dir="+filepath.Join(dir, "etcd"), "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	run(t, filepath.Join(bin, "kube-apiserver"), "--etcd-servers="+etcd, "--cert-dir="+dir, fmt.Sprint("--secure-port=", port),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--external-hostname=127.0.0.1", "--endpoint-reconciler-type=none",
		"--authorization-mode=RBAC", "--token-auth-file="+users, "--service-account-issuer="+c.url,
		"--service-account-key-file="+signingKey, "--service-account-signing-key-file="+signingKey)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		c.do(t, "GET", "/readyz", "")
		c.do(t, "GET", "/api/v1/namespaces/default", "")
	}, 2*time.Minute, 500*time.Millisecond)
	return c
}

func (c *cluster) do(t require.TestingT, method, path, body string) []byte {
	certificates, err := os.ReadFile(c.caFile)
	require.NoError(t, err)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}, DisableKeepAlives: true}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(certificates)
	r, err := http.NewRequest(method, c.url+path, strings.NewReader(body))
	require.NoError(t, err)
	r.Header = http.Header{"Authorization": {"Bearer " + c.adminToken}, "Content-Type": {"application/json"}}
	resp, err := (&http.Client{Transport: transport, Timeout: 30 * time.Second}).Do(r)
	require.NoError(t, err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Less(t, resp.StatusCode, 300, "%s", reply)
	return reply
}

func TestRealKubernetes(t *testing.T) {
	bin := os.Getenv("DEEPLINQ_TEST_KUBERNETES")
	if bin == "" {
		t.Skip("set DEEPLINQ_TEST_KUBERNETES to a directory that holds kube-apiserver and etcd")
	}
	c := startCluster(t, bin)
	const accounts = "/api/v1/namespaces/default/serviceaccounts"
	create := func(name string) string {
		return string(jsonx.Unquote(jsonx.Get(c.do(t, "POST", accounts, `{"metadata":{"name":"`+name+`"}}`), "metadata", "uid")))
	}
	mint := func(name, spec string) []byte {
		return jsonx.Unquote(jsonx.Get(c.do(t, "POST", accounts+"/"+name+"/token", `{"spec":{`+spec+`}}`), "status", "token"))
	}
	const ours = `"audiences":["` + issuermock.Audience + `"]`
	uid := create("billing")
	create("deeplinq")

	discovered := attest.Issuer{Platform: attest.Kubernetes, URL: c.url, Audience: issuermock.Audience, CAFile: c.caFile, BearerFile: file(t, mint("deeplinq", ""))}
	direct, offline := discovered, attest.Issuer{Platform: attest.Kubernetes, URL: c.url, Audience: issuermock.Audience}
	direct.JWKSURL, offline.JWKSFile = c.url+"/openid/v1/jwks", file(t, c.do(t, "GET", "/openid/v1/jwks", ""))
	for name, trusted := range map[string]attest.Issuer{"discovery": discovered, "jwks_url": direct, "jwks_file": offline} {
		t.Run(name, func(t *testing.T) {
			d := harness.Start(t, deeplinq.Config{Now: time.Now, TrustedIssuers: []attest.Issuer{trusted}})
			policy := harness.J{"platform": "kubernetes", "selector": "namespace=default,service_account=billing,uid=" + uid, "agent_name_to_bootstrap": "billing"}
			want := d.Do("POST", "/api/v1/policies/attestation/", d.Admin, policy).Want(200).Get("agent_id")
			for range 2 {
				pod, agent, err := client.Bootstrap(t.Context(), client.Config{URL: d.API}, client.Workload{Platform: "kubernetes", TokenFile: file(t, mint("billing", ours))})
				require.NoError(t, err)
				assert.Equal(t, want, agent)
				require.NoError(t, pod.Renew(t.Context()))
			}
			refused := func(status int, token []byte) string {
				return d.Do("POST", "/api/v1/auth/bootstrap/kubernetes", "", harness.J{"sat": string(token)}).Want(status).Get("detail")
			}
			assert.Contains(t, refused(401, mint("billing", "")), "audience")
			assert.Contains(t, refused(401, mint("billing", ours+`,"expirationSeconds":31536000`)), "lasts longer")
			assert.Contains(t, refused(403, mint("deeplinq", ours)), "service_account=deeplinq")
		})
	}
}
