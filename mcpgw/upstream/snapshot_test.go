package upstream_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

func TestSnapshotKeepsDefinitions(t *testing.T) {
	want := []upstream.Definition{
		{Name: "a.b", JSON: []byte(`{"name":"a.b","inputSchema":{"definitions":{"x":true},"properties":{"p":true},"x-odd":1}}`)},
		{Name: "a/b", JSON: []byte(`{"name":"a\/b","inputSchema":{"$defs":{"n":{"$ref":"#/$defs/n"}},"pattern":"^(?!x)"}}`)},
		{Name: "a:b", JSON: []byte("{\"name\":\"a:b\", \"description\":\"a; b | `c` -> d\"}")},
		{Name: "a_b", JSON: []byte(`{"inputSchema":{"maximum":9007199254740993},"name":"a_b","new":[]}`)},
		{Name: "big", JSON: []byte(`{"name":"big","description":"` + strings.Repeat("x", 5000) + `"}`)},
	}
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		for _, i := range []int{3, 0, 4, 2, 1} {
			cfg.Tools = append(cfg.Tools, mcpmock.Tool{JSON: string(want[i].JSON)})
		}
		cfg.PageSize, cfg.Prompts = 2, []mcpmock.Tool{{JSON: `{"name":"q"}`}, {JSON: `{"name":"p"}`}}
		mock := mcpmock.New(cfg)
		s := dial(t, upstream.HTTPConfig{URL: listen(t, mock).URL, MaxReply: 1000})
		snap, err := s.Snapshot(t.Context(), upstream.Identity{})
		require.NoError(t, err)
		assert.Equal(t, want, snap.Tools)
		assert.Equal(t, []string{"p", "q"}, names(snap.Prompts))
		assert.JSONEq(t, `{"tools":{},"prompts":{}}`, string(snap.Capabilities))
		for _, tool := range snap.Tools {
			do(t, s, toolCall(tool.Name, `{}`))
		}
	})
}

func TestSnapshotReadsCapabilitiesAnew(t *testing.T) {
	eachDialect(t, func(t *testing.T, cfg mcpmock.Config) {
		var current atomic.Pointer[mcpmock.Server]
		s := connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { current.Load().ServeHTTP(w, r) }))
		cfg.Prompts = []mcpmock.Tool{{JSON: `{"name":"p"}`}}
		for prompts, capabilities := range []string{`{"tools":{}}`, `{"prompts":{}}`} {
			cfg.Capabilities = capabilities
			current.Store(mcpmock.New(cfg))
			snap, err := s.Snapshot(t.Context(), upstream.Identity{})
			require.NoError(t, err)
			assert.Len(t, snap.Prompts, prompts)
		}
	})
}

func TestSnapshotPaging(t *testing.T) {
	const a, b = `{"tools":[{"name":"a"}]`, `{"tools":[{"name":"b"}]`
	var crowd strings.Builder
	for i := range 20_001 {
		fmt.Fprintf(&crowd, `,{"name":"%d"}`, i)
	}
	for name, tc := range map[string]struct {
		pages []string // in order; any further request fails with -32602
		names []string
		err   string
	}{
		"null cursor":           {pages: []string{a + `,"nextCursor":null}`}, names: []string{"a"}},
		"empty cursor is valid": {pages: []string{a + `,"nextCursor":""}`, b + `}`}, names: []string{"a", "b"}},
		"empty cursor restarts": {pages: []string{a + `,"nextCursor":""}`, a + `,"nextCursor":""}`}, names: []string{"a"}},
		"empty cursor rejected": {pages: []string{a + `,"nextCursor":""}`}, names: []string{"a"}},
		"page 2 fails":          {pages: []string{a + `,"nextCursor":"x"}`}, err: "-32602"},
		"cursor repeats":        {pages: []string{a + `,"nextCursor":"x"}`, b + `,"nextCursor":"x"}`}, err: "repeated a cursor"},
		"name repeats":          {pages: []string{a + `,"nextCursor":"x"}`, a + `}`}, err: "entry 2 repeats"},
		"no name":               {pages: []string{`{"tools":[{"name":1}]}`}, err: "no name"},
		"no list":               {pages: []string{`{}`}, err: "not a page"},
		"too many":              {pages: []string{`{"tools":[` + crowd.String()[1:] + `]}`}, err: "20000 entries"},
	} {
		t.Run(name, func(t *testing.T) {
			var n atomic.Int32
			s, _ := start(t, mcpmock.Config{Methods: map[string]mcpmock.Handler{
				"tools/list": func(context.Context, *mcpmock.Call) (json.RawMessage, error) {
					if i := int(n.Add(1)); i <= len(tc.pages) {
						return json.RawMessage(tc.pages[i-1]), nil
					}
					return nil, &mcpmock.Error{Code: -32602}
				},
			}})
			snap, err := s.Snapshot(t.Context(), upstream.Identity{})
			if tc.err != "" {
				assert.ErrorContains(t, err, tc.err)
			} else {
				assert.NoError(t, err)
			}
			assert.Equal(t, tc.names, names(snap.Tools))
		})
	}
}
