package client_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/deeplinq/deeplinq/client"
)

func TestKeyFiles(t *testing.T) {
	file := filepath.Join(t.TempDir(), "keys", "agent.key")
	public := make([]string, 8)
	var starters sync.WaitGroup
	for i := range public {
		starters.Go(func() {
			if key, err := client.LoadOrCreateKey(file); assert.NoError(t, err) {
				public[i] = key.Public()
			}
		})
	}
	starters.Wait()
	require.Len(t, slices.Compact(public), 1)
	require.ErrorIs(t, client.GenerateKey().Save(file), fs.ErrExist)
	info, err := os.Stat(file)
	require.NoError(t, err)
	if runtime.GOOS != "windows" {
		require.Equal(t, fs.FileMode(0o600), info.Mode())
	}

	require.NoError(t, os.WriteFile(file, []byte("damaged"), 0o600))
	_, err = client.LoadOrCreateKey(file)
	require.ErrorContains(t, err, "agent.key: not an Ed25519 private key")
}

func TestKeysFromSSHKeygen(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	key, err := client.ParseKey([]byte("\uFEFF " + strings.ReplaceAll(string(pem.EncodeToMemory(block)), "\n", "\r\n")))
	require.NoError(t, err)
	require.Equal(t, base64.StdEncoding.EncodeToString(public), key.Public())
	require.NotContains(t, fmt.Sprintf("%+v", *key), strings.Trim(fmt.Sprintf("%d", private.Seed()), "[]"))
}
