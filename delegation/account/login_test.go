package account_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
	"github.com/deeplinq/deeplinq/delegation/account"
)

func TestGuessesLockOutOnlyTheirClient(t *testing.T) {
	accounts, ctx := deeplinqtest.New(t, deeplinq.Config{}).Accounts(), t.Context()
	right := account.Credentials{Email: "sarah@example.com", Password: "the right one"}
	_, err := accounts.CreateOrganization(ctx, authz.Actor{Role: authz.Operator}, account.NewOrganization{ID: "acme", Admin: right})
	require.NoError(t, err)

	// Sending guesses all at once gains at most the one that is being hashed beside the last.
	var checked atomic.Int32
	var guessing sync.WaitGroup
	for range 30 {
		guessing.Go(func() {
			_, _, err := accounts.Login(ctx, account.Credentials{Email: right.Email, Password: "a guess"}, "guesser")
			if errors.Is(err, authz.ErrUnauthenticated) {
				checked.Add(1)
			} else {
				assert.ErrorIs(t, err, authz.ErrThrottled)
			}
		})
	}
	guessing.Wait()
	assert.LessOrEqual(t, checked.Load(), int32(11))
	// On a slow machine some guesses gave up waiting.
	for range 10 - checked.Load() {
		_, _, err = accounts.Login(ctx, account.Credentials{Email: right.Email, Password: "a guess"}, "guesser")
		require.ErrorIs(t, err, authz.ErrUnauthenticated)
	}

	_, _, err = accounts.Login(ctx, right, "guesser")
	require.ErrorAs(t, err, new(*account.LockedError))
	_, _, err = accounts.Login(ctx, right, "sarah's laptop")
	require.NoError(t, err)

	right.Password = "a new password"
	require.NoError(t, accounts.ResetPassword(ctx, right))
	_, _, err = accounts.Login(ctx, right, "guesser")
	require.NoError(t, err, "a new password ends the lock-out")
}
