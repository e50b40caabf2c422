package deeplinq_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// rows orders the packages, with "." for the root. None reaches a later row, even through another
// package, which is what keeps the small helpers under internal/ above whatever uses them.
var rows = [][]string{
	{"authz"}, {"store"}, {"audit"}, {"vault"}, {"delegation"}, {"mcpgw"}, {"client"},
	{"internal/api", "internal/console"}, {"."}, {"deeplinqtest"}, {"cmd"}, {"examples"},
}

// leaves are the only sub-packages that their parent may import. They import nothing of their row.
var leaves = []string{"mcpgw/scan", "mcpgw/upstream"}

func within(pkg string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return pkg == tree || strings.HasPrefix(pkg, tree+"/") })
}

func rowOf(pkg string) int {
	return slices.IndexFunc(rows, func(trees []string) bool { return within(pkg, trees...) })
}

// ours keeps this module's packages, by their paths within it.
func ours(packages []string) (paths []string) {
	for _, pkg := range packages {
		if pkg == module {
			paths = append(paths, ".")
		} else if path, ok := strings.CutPrefix(pkg, module+"/"); ok {
			paths = append(paths, path)
		}
	}
	return paths
}

func TestPackagesImportOnlyFromEarlierRows(t *testing.T) {
	listing := runOffline(t, ".", "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	require.Contains(t, listing, module+"/mcpgw ")
	for line := range strings.Lines(listing) {
		paths := ours(strings.Fields(line))
		pkg, row := paths[0], rowOf(paths[0])
		if row < 0 {
			assert.True(t, within(pkg, "internal"), "%s is in no row", pkg)
			continue
		}
		for _, dep := range paths[1:] {
			assert.LessOrEqual(t, rowOf(dep), row, "%s reaches %s, from a later row", pkg, dep)
			if rowOf(dep) == row && !within(pkg, "internal") {
				assert.NotContains(t, leaves, pkg, "a leaf reaches %s", dep)
				assert.False(t, slices.Contains(rows[row], pkg) && !within(dep, leaves...), "%s reaches its own sub-package %s", pkg, dep)
			}
		}
	}
}

func TestHeavyDependenciesStayOut(t *testing.T) {
	optional := []string{"github.com/hashicorp/vault", "github.com/jackc/pgx", "go.opentelemetry.io/otel/exporters", "github.com/prometheus"}
	server := []string{"modernc.org", "github.com/mark3labs/mcp-go", module + "/store", module + "/mcpgw", module + "/delegation", module + "/internal/api"}
	for args, forbidden := range map[string][]string{"-test .": optional, "./client": slices.Concat(optional, server)} {
		deps := strings.Fields(runOffline(t, ".", "go", strings.Fields("list -deps "+args)...))
		require.Contains(t, deps, module+"/authz")
		for _, dep := range deps {
			assert.False(t, within(dep, forbidden...), "go list -deps %s has %s", args, dep)
		}
	}
}
