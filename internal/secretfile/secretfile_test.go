package secretfile_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/secretfile"
)

func TestCreateIsPrivateAndNeverReplaces(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	require.NoError(t, secretfile.Create(path, []byte("first")))
	require.ErrorIs(t, secretfile.Create(path, []byte("second")), fs.ErrExist)

	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "first", string(data))
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Len(t, entries, 1)
	if runtime.GOOS != "windows" {
		info, err := entries[0].Info()
		require.NoError(t, err)
		require.Equal(t, fs.FileMode(0o600), info.Mode())
	}
}
