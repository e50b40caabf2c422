package scan_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

const streamedSecret = "tok/4f9a1c77e2b05d38"

func TestWithoutSecretWhereverReadsEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{streamedSecret, "tok%2F4f9a1c77e2b05d38", `tok\/4f9a1c77e2b05d38`, "tok/4f9a", " ", "\n", "\xff", "ann@example.com ", strings.Repeat("z", 700)}
	for range 300 {
		var text, want strings.Builder
		for range 12 {
			i := random.IntN(len(pieces))
			if text.WriteString(pieces[i]); i < 3 {
				want.WriteString("[KEY REDACTED]")
			} else {
				want.WriteString(pieces[i])
			}
		}
		var reads []io.Reader
		for rest := text.String(); rest != ""; {
			n := 1 + random.IntN(min(len(rest), 40))
			reads, rest = append(reads, strings.NewReader(rest[:n])), rest[n:]
		}
		got, err := io.ReadAll(scan.WithoutSecret(io.MultiReader(reads...), streamedSecret))
		require.NoError(t, err)
		require.Equal(t, want.String(), string(got))
	}
}

func TestWithoutSecretKeepsBackWhatAFailureCutShort(t *testing.T) {
	broken := errors.New("connection reset")
	got, err := io.ReadAll(scan.WithoutSecret(io.MultiReader(strings.NewReader("key: "+streamedSecret[:18]), iotest.ErrReader(broken)), streamedSecret))
	require.ErrorIs(t, err, broken)
	require.Equal(t, "key: ", string(got))
}
