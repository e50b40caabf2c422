package deeplinqtest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq"
	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/deeplinqtest"
)

// fatal turns a test's fatal failure into a panic, which can be examined.
type fatal struct{ testing.TB }

func (fatal) Fatal(args ...any)                 { panic(fmt.Sprint(args...)) }
func (fatal) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func failureOf(assertion func()) (message any) {
	defer func() { message = recover() }()
	assertion()
	return nil
}

var config = deeplinq.Config{Tools: []deeplinq.FuncTool{
	deeplinq.Func("app.work", "", func(context.Context, struct{}) (string, error) { return "done", nil }),
	deeplinq.Func("app.fail", "", func(context.Context, struct{}) (string, error) { return "", errors.New("broken") }),
}}

func TestAssertionsFailWhenTheyShould(t *testing.T) {
	dl := deeplinqtest.New(fatal{t}, config)
	token := dl.Grant(deeplinq.Grant{User: "sarah", Agent: "bot", Permissions: []deeplinq.Permission{"app:*"}})
	for message, assertion := range map[string]func(){
		"app.other was not allowed":                     func() { dl.Allow(token, "app.other", nil) },
		"app.fail was allowed, but failed: broken":      func() { dl.Allow(token, "app.fail", nil) },
		"was not refused as revoked: it returned done":  func() { dl.Deny(token, "app.work", nil, authz.Revoked) },
		"was not refused as revoked: it returned broke": func() { dl.Deny(token, "app.fail", nil, authz.Revoked) },
		"was not refused as revoked: it failed":         func() { dl.Deny("forged", "app.work", nil, authz.Revoked) },
		"was refused as unknown_tool, not as revoked":   func() { dl.Deny(token, "app.other", nil, authz.Revoked) },
		"delegating to bot":                             func() { dl.Grant(deeplinq.Grant{Agent: "bot"}) },
		"negative":                                      func() { deeplinqtest.New(fatal{t}, deeplinq.Config{MaxResult: -1}) },
	} {
		require.Contains(t, failureOf(assertion), message)
	}
}

func TestRestartsAndReplicasShareDataAndClock(t *testing.T) {
	dl := deeplinqtest.New(t, config)
	token := dl.Grant(deeplinq.Grant{User: "sarah", Agent: "bot", Permissions: []deeplinq.Permission{"app.work"}, Constraints: deeplinq.Constraints{RateLimit: 1}})
	dl.Allow(token, "app.work", nil)
	dl.Restart()
	dl.Clock.Advance(time.Minute)
	require.Equal(t, 59*time.Minute, dl.Deny(token, "app.work", nil, authz.RateLimited).RetryAfter)
	dl.Clock.Advance(59 * time.Minute)
	dl.Replica().Allow(token, "app.work", nil)
}
