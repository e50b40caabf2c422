package main_test

import (
	"bytes"
	"encoding/base64"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/harness"
)

func TestFirstStartAndRestart(t *testing.T) {
	t.Parallel()
	needSignals(t)
	dir := t.TempDir()
	c, server := start(t, dir, nil)
	password := find(t, `Password +(\S+)`, server.Output())
	token := login(c, find(t, `Admin +(\S+)`, server.Output()), password).Want(200).Get("token")
	c.Do("POST", "/api/v1/signing-keys/rotate", "", nil).Want(401)

	data := find(t, `Data +(.+)`, server.Output())
	assert.True(t, filepath.IsAbs(data), data)
	assert.FileExists(t, filepath.Join(dir, "deeplinq-data", "master.key"))
	require.NoError(t, filepath.Walk(data, func(path string, info fs.FileInfo, err error) error {
		require.NoError(t, err)
		assert.Zero(t, info.Mode().Perm()&0o077, path)
		return nil
	}))
	stop(t, server)

	c, server = start(t, dir, []string{"DEEPLINQ_ADMIN_EMAIL=late@example.com", "DEEPLINQ_ADMIN_PASSWORD=" + harness.Password})
	assert.NotContains(t, server.Output(), "Password")
	assert.Equal(t, []string{"admin@deeplinq.local"}, c.Do("GET", "/api/v1/users/", token, nil).Want(200).Each("users", "email"))
}

func TestMasterKey(t *testing.T) {
	t.Parallel()
	key := func(b byte) string { return base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{b}, 32)) }
	dir := t.TempDir()
	data := filepath.Join(dir, "deeplinq-data")
	assert.Contains(t, refusal(t, dir, []string{"DEEPLINQ_MASTER_KEY=c2hvcnQ="}), "32 bytes in base64")
	assert.NoDirExists(t, data)
	_, server := start(t, dir, []string{"DEEPLINQ_MASTER_KEY=" + key(0xfb) + "\n"})
	password := find(t, `Password +(\S+)`, server.Output())
	stop(t, server)

	assert.Contains(t, refusal(t, dir, nil), "master key that is missing")
	assert.NoFileExists(t, filepath.Join(data, "master.key"))
	wrong := refusal(t, dir, []string{"DEEPLINQ_MASTER_KEY=" + key(1)})
	assert.Contains(t, wrong, "not the one that this data was sealed with")
	assert.NotContains(t, wrong, key(1))
	for text, cause := range map[string]string{key(1): "not the one", "not base64!": "master.key must hold", "": "master.key must hold"} {
		write(t, data, "master.key", text)
		assert.Contains(t, refusal(t, dir, nil), cause)
	}

	write(t, data, "master.key", key(0xfb)+"\r\n")
	c, _ := start(t, dir, nil)
	login(c, "admin@deeplinq.local", password).Want(200)
}

func TestResetPassword(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c, _ := harness.Run(t, binary, dir)
	reset := func(args ...string) (string, error) {
		cmd := exec.Command(binary, append([]string{"reset-password"}, args...)...)
		cmd.Dir, cmd.Env = dir, []string{}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	empty := t.TempDir()
	for cause, args := range map[string][]string{"User not found": {"nobody@example.com"}, "--data": {harness.AdminEmail, "--data", empty}} {
		out, err := reset(args...)
		require.Error(t, err)
		assert.Contains(t, out, cause)
	}
	left, err := os.ReadDir(empty)
	require.NoError(t, err)
	assert.Empty(t, left)

	c.Do("PATCH", "/api/v1/users/"+harness.AdminEmail, harness.APIToken, J{"status": "disabled"}).Want(200)
	out, err := reset("Admin@Example.com")
	require.NoError(t, err, out)
	login(c, harness.AdminEmail, harness.Password).Want(401)
	login(c, harness.AdminEmail, find(t, `is (\S+)`, out)).Want(200)
}
