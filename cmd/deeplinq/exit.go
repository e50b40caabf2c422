package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
)

const (
	exitFailed = 1 + iota
	exitUsage
	exitRefused
	exitHeld
	exitToolError
	exitUnreachable
	exitSignedOut

	exitInterrupted = 130
)

// A failure ends the program with a code of its own. It has no message if the output says it all.
type failure struct {
	code    int
	message string
}

func (f *failure) Error() string { return f.message }

func usagef(format string, args ...any) error {
	return &failure{exitUsage, fmt.Sprintf(format, args...)}
}

func exitCode(err error) int {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.code
	}
	_, rpc := errors.AsType[*client.RPCError](err)
	_, unsent := errors.AsType[*url.Error](err)
	_, cut := errors.AsType[*net.OpError](err)
	_, answered := errors.AsType[*authz.Error](err)
	switch {
	case errors.Is(err, authz.ApprovalRequired):
		return exitHeld
	case errors.Is(err, authz.Unavailable), errors.Is(err, authz.ErrUnavailable):
		return exitUnreachable
	case errors.Is(err, authz.ErrRefused):
		return exitRefused
	case errors.Is(err, authz.ErrUnauthenticated):
		return exitSignedOut
	case rpc:
		return exitToolError
	case !answered && (unsent || cut || errors.Is(err, io.ErrUnexpectedEOF)):
		return exitUnreachable
	}
	return exitFailed
}

// wording puts the client's messages in this program's terms.
var wording = strings.NewReplacer("client: GatewayURL", "--gateway", "client: URL", "--url", "set AllowHTTP", "pass --allow-http", "client: ", "")

// report says what went wrong and what to do about it, and returns the exit code.
func report(err error) int {
	if err == nil {
		return 0
	}
	code := exitCode(err)
	if message := strings.TrimSpace(err.Error()); message != "" {
		notef("deeplinq: %s", wording.Replace(message))
	}
	if refusal, ok := errors.AsType[*authz.Refusal](err); ok {
		if next := advice(refusal.Explain()); next != "" {
			notef("%s", next)
		}
	} else if _, ok := errors.AsType[*authz.ExcessError](err); ok {
		notef("You can give only what you have: see deeplinq service list and deeplinq server list.")
	} else if code == exitUnreachable {
		notef("Is deeplinq-server running there? --url names another.")
	}
	return code
}
