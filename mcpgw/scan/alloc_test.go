//go:build !race

// The race detector makes sync.Pool drop items, which shows as allocation.

package scan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

func TestCleanInputAllocatesNothing(t *testing.T) {
	text := records(4096, "\n", false) + `<é> 1712345678 {"data":"` + b64("nothing to see in this body") + `"}`
	src, dst := []byte(textResult(text)), make([]byte, 0, 8192)
	m := scan.Masker{Secrets: []string{testSecret}}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		_, _ = m.Result(dst, src)
		_, _ = m.JSON(dst, src)
		_, _ = scan.Arguments(src)
		m.Text(text)
		scan.Injection(text)
	}))
}
