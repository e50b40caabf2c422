package main_test

import (
	"encoding/base64"
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
)

const (
	storedSecret = "sk-the-stored-secret-5b1f0c9a7e"
	valueRoute   = "/api/v1/vault/secrets/model-key/value"
)

func storeSecret(c *harness.Client, value string) {
	c.Do("POST", "/api/v1/vault/store", harness.APIToken, J{"name": "model-key", "value": value, "secret_metadata": J{"service": "model"}}).Want(201)
}

func TestSecretsAreSplitAndNeverStoredInTheClear(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	data := filepath.Join(dir, "deeplinq-data")
	c, p := harness.Run(t, binary, dir)
	const replaced = "sk-the-replaced-secret-77d2e4"
	storeSecret(c, replaced)
	storeSecret(c, storedSecret)
	assert.Equal(t, storedSecret, c.Do("GET", valueRoute, harness.APIToken, nil).Want(200).Get("value"))

	// The internal token reaches both shares, and no other token reaches either.
	const header = "X-Internal-API-Token"
	shares := c.Gateway + "/internal/shares"
	ours := c.Do("GET", "/api/v1/internal/secrets/model-key/share", "", nil, header, harness.InternalToken).Want(200)
	theirs := c.Do("GET", shares+"/model-key", "", nil, header, harness.InternalToken).Want(200)
	assert.Equal(t, ours.Get("version"), theirs.Get("version"))
	assert.NotEqual(t, ours.Get("share"), theirs.Get("share"))
	assert.Equal(t, "2", c.Do("GET", "/api/v1/audit/events?event_type=share_revealed", c.Admin, nil).Get("total"))
	for _, token := range []string{"", c.Admin, harness.APIToken} {
		c.Do("GET", shares+"/model-key", token, nil).Want(401)
		c.Do("DELETE", shares+"/model-key", token, nil).Want(401)
		c.Do("POST", shares, token, J{"name": "model-key", "share": "AAAA"}).Want(401)
	}
	c.NewOrg("other")
	c.Do("GET", shares+"/model-key", harness.InternalToken, nil, "X-Organization-ID", "other").Want(404)

	// A share that is posted replaces nothing.
	c.Do("POST", shares, harness.InternalToken, J{"name": "model-key", "share": "not base64!"}).Want(422)
	posted := shares + "/model-key?version=" + c.Do("POST", shares, harness.InternalToken, J{"name": "model-key", "share": "AQID"}).Want(201).Get("version")
	assert.Equal(t, "AQID", c.Do("GET", posted, harness.InternalToken, nil).Want(200).Get("share"))
	c.Do("DELETE", posted, harness.InternalToken, nil).Want(204)
	c.Do("GET", posted, harness.InternalToken, nil).Want(404)
	assert.Equal(t, storedSecret, c.Do("GET", valueRoute, c.Admin, nil).Want(200).Get("value"))

	// Killed, so that the write-ahead logs are searched too.
	require.Error(t, p.Stop(os.Kill))
	files, err := filepath.Glob(filepath.Join(data, "*"))
	require.NoError(t, err)
	everything := p.Output()
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		everything += string(content)
	}
	require.Contains(t, everything, "model-key")
	for _, secret := range []string{storedSecret, replaced} {
		for _, form := range []string{secret, base64.RawStdEncoding.EncodeToString([]byte(secret))[:24], hex.EncodeToString([]byte(secret))} {
			assert.False(t, strings.Contains(everything, form), form)
		}
	}

	// The control plane's store and key, alone, give an error.
	gateway, err := filepath.Glob(filepath.Join(data, "gateway.*"))
	require.NoError(t, err)
	for _, file := range gateway {
		require.NoError(t, os.Remove(file))
	}
	c, p = harness.Run(t, binary, dir)
	c.Do("GET", valueRoute, harness.APIToken, nil).Want(500)
	storeSecret(c, "stored again")
	c.Do("DELETE", c.Gateway+"/internal/shares/model-key", harness.InternalToken, nil).Want(204)
	c.Do("GET", valueRoute, harness.APIToken, nil).Want(500)
	stop(t, p)
	assert.Contains(t, p.Output(), "gateway's share")
}

func TestKeyRotation(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	keys := func() (master, gateway string) {
		read := func(name string) string {
			text, err := os.ReadFile(filepath.Join(dir, "deeplinq-data", name))
			require.NoError(t, err)
			return string(text)
		}
		return read("master.key"), read("gateway.key")
	}
	c, p := harness.Run(t, binary, dir)
	storeSecret(c, storedSecret)
	admin := c.Admin
	stop(t, p)
	stillOpens := func(env ...string) {
		t.Helper()
		c, p := start(t, dir, env)
		assert.Equal(t, storedSecret, c.Do("GET", valueRoute, admin, nil).Want(200).Get("value"))
		stop(t, p)
	}

	firstMaster, firstGateway := keys()
	rotate := exec.Command(binary, "rotate-keys")
	rotate.Dir = dir
	output, err := rotate.CombinedOutput()
	require.NoError(t, err, "%s", output)
	master, gateway := keys()
	assert.NotEqual(t, firstMaster, master)
	assert.NotEqual(t, firstGateway, gateway)
	stillOpens()
	assert.Contains(t, refusal(t, dir, []string{"DEEPLINQ_MASTER_KEY=" + firstMaster}), "master key is not the one")
	assert.Contains(t, refusal(t, dir, []string{"DEEPLINQ_GATEWAY_KEY=" + firstGateway}), "gateway's shares")

	// A rotation that was cut off after writing its new key is finished by the next start.
	next := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("n", 32)))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "deeplinq-data", "master.key.next"), []byte(next), 0o600))
	stillOpens()
	master, _ = keys()
	assert.Equal(t, next, master)

	own := "DEEPLINQ_MASTER_KEY=" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat("o", 32)))
	stillOpens(own, "DEEPLINQ_PREVIOUS_MASTER_KEY="+master)
	stillOpens(own)
}
