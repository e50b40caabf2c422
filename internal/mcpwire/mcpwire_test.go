package mcpwire_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpwire"
)

func saying(text string) mcpwire.Result {
	return mcpwire.Result{JSON: fmt.Appendf(nil, `{"content":[{"type":"text","text":%q}]}`, text)}
}

func TestModelText(t *testing.T) {
	for want, raw := range map[string]string{
		"a\n[image image/png]\nb\n[resource_link file:///c]": `{"content":[{"type":"text","text":"a"},{"type":"image","mimeType":"image/png","data":"AA=="},
			{"type":"resource","resource":{"uri":"file:///b","text":"b"}},{"type":"resource_link","uri":"file:///c"}]}`,
		`{"n":1}`: `{"content":[],"structuredContent":{"n":1}}`,
		"":        ``,
	} {
		require.Equal(t, want, mcpwire.ModelText(mcpwire.Result{JSON: []byte(raw)}, nil))
	}
	for want, err := range map[string]error{
		"Refused: No such tool": authz.Refuse(authz.UnknownTool, "No such tool"),
		"Error: Token expired":  authz.Errorf(authz.ErrUnauthenticated, "Token expired"),
		"Error: Busy":           &mcpwire.RPCError{Code: 1, Message: "Busy"},

		`Refused: Some requested permissions are not available to delegate: ["a:b:c"]`: &authz.ExcessError{Invalid: []authz.Permission{"a:b:c"}},
		"Error: the call failed because of an internal fault.":                         errors.New("open /secret: denied"),
	} {
		require.Equal(t, want, mcpwire.ModelText(saying("unused"), fmt.Errorf("wrapped: %w", err)))
	}
}

func TestDecode(t *testing.T) {
	var n int
	require.NoError(t, saying("3").Decode(&n))
	require.Equal(t, 3, n)
	require.NoError(t, mcpwire.Result{JSON: []byte(`{"content":[{"type":"text","text":"four"}],"structuredContent":4}`)}.Decode(&n))
	require.Equal(t, 4, n)
	require.ErrorContains(t, saying("3 tickets").Decode(&n), "not JSON")

	var text string
	require.NoError(t, saying("3 tickets").Decode(&text))
	require.Equal(t, "3 tickets", text)
	failure := saying("broken")
	failure.IsError = true
	require.EqualError(t, failure.Decode(&text), "broken")
}
