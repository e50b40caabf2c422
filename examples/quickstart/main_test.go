package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOutput(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	require.NoError(t, err)
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = out
	require.NoError(t, run(t.Context()))
	require.NoError(t, out.Close())
	text, err := os.ReadFile(out.Name())
	require.NoError(t, err)

	varying := regexp.MustCompile(`del-[0-9a-f-]+|\d\d:\d\d:\d\d`)
	require.Equal(t, strings.Fields(`
		find:   Ada can be reached at [EMAIL REDACTED]
		delete: Refused: Permission denied: crm:tools:delete not delegated
		Sarah revokes the grant.
		find:   Refused: Permission denied: … is revoked

		Sarah's audit trail:
		…  delegation_created  assistant
		…  agent_token_issued  assistant
		…  mcp_tool_call       assistant  crm.find
		…  permission_denied   assistant  crm.delete  not_delegated
		…  delegation_revoked  assistant
		…  permission_denied   assistant  crm.find    revoked
	`), strings.Fields(varying.ReplaceAllString(string(text), "…")))
}
