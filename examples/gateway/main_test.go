package main

import (
	"testing"

	"github.com/deeplinq/deeplinq/vault"
	"github.com/deeplinq/deeplinq/vault/vaulttest"
)

func TestVault(t *testing.T) {
	vaulttest.Run(t, func(*testing.T) vault.Vault { return new(memoryVault) })
}

func Example() {
	main()
	// Output:
	// releaser deployed to staging for sarah
	// Refused: Permission denied: ops:releases:create is refused by policy (production is frozen)
}
