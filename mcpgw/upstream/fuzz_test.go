package upstream_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/internal/mcpmock"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

// replay is a transport that answers every call with the same bytes.
type replay struct {
	header http.Header
	body   func() io.Reader
}

func (r replay) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, ProtoMajor: 1, ContentLength: -1, Header: r.header, Body: io.NopCloser(r.body())}
	if req.Header.Get("Mcp-Method") == "server/discover" {
		resp.Header, resp.Body = nil, io.NopCloser(strings.NewReader(`{"id":-1,"result":{"supportedVersions":["2026-07-28"]}}`))
	}
	return resp, nil
}

func replaying(t testing.TB, sse bool, maxReply int, body func() io.Reader) *upstream.Server {
	r := replay{http.Header{}, body}
	if sse {
		r.header.Set("Content-Type", "text/event-stream")
	}
	return dial(t, upstream.HTTPConfig{URL: "http://127.0.0.1/", Client: &http.Client{Transport: r}, MaxReply: maxReply})
}

// FuzzReply checks that any reply gives a valid object or a documented error,
// and the same one however the bytes are split.
func FuzzReply(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","id":"k","result":{"a":[1,"\ud83d"]}}`, false)
	f.Add(`{"id":null,"error":{"code":1,"message":"m","data":{}}}`, false)
	f.Add(": c\r\nevent: message\r\nid: 1\r\ndata: {\"id\":\"k\",\r\ndata: \"result\":{}}\r\n\r\n", true)
	f.Add("data: [{\"method\":\"notifications/progress\",\"params\":{\"progressToken\":\"k\"}}]\r\rretry: 5\ndata:{\"id\":\"k\",\"result\":{}}", true)
	f.Add("data: {\"id\":\"k\",\n"+strings.Repeat(": keep-alive\n", 700)+"data: \"result\":{}}\n\n", true)
	f.Fuzz(func(t *testing.T, body string, sse bool) {
		var outcomes []string
		for _, split := range []func(io.Reader) io.Reader{iotest.DataErrReader, iotest.OneByteReader} {
			s := replaying(t, sse, 6000, func() io.Reader { return split(strings.NewReader(body)) })
			var progress []string
			req := keyed("k")
			req.Progress = func(params json.RawMessage) { progress = append(progress, string(params)) }
			result, err := s.Do(t.Context(), req, nil)
			if err == nil {
				require.True(t, jsontext.Value(result).IsValid() && result[0] == '{', "%q", result)
			} else if rpc := new(upstream.RPCError); !errors.As(err, &rpc) && !errors.Is(err, upstream.ErrTooLarge) {
				require.ErrorIs(t, err, upstream.ErrOutcomeUnknown)
			}
			outcomes = append(outcomes, fmt.Sprint(string(result), err, progress))
		}
		require.Equal(t, outcomes[0], outcomes[1])
	})
}

// BenchmarkDo measures the client alone, with no network under it.
func BenchmarkDo(b *testing.B) {
	for _, size := range []int{200, 64 << 10} {
		const line = `{"id":1234,"title":"Quarterly planning notes","owner":"operations"}` + "\n"
		message := fmt.Sprintf(`{"jsonrpc":"2.0","id":"k","result":%s}`, mcpmock.Text(strings.Repeat(line, size/len(line))))
		for _, framing := range []string{"", "event: message\ndata: %s\n\n"} {
			b.Run(fmt.Sprintf("%dB/sse=%t", size, framing != ""), func(b *testing.B) {
				body := fmt.Appendf(nil, cmp.Or(framing, "%s"), message)
				s := replaying(b, framing != "", 0, func() io.Reader { return bytes.NewReader(body) })
				req, dst := toolCall("search", `{"query":"planning","limit":10}`), make([]byte, 128<<10)
				req.Key, req.Identity.Bearer = "k", "token"
				b.ReportAllocs()
				for b.Loop() {
					if _, err := s.Do(context.Background(), req, dst); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

// BenchmarkSnapshot shows how listing grows with the number of tools.
func BenchmarkSnapshot(b *testing.B) {
	for _, n := range []int{500, 5000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			cfg := mcpmock.Config{PageSize: 100}
			for i := range n {
				cfg.Tools = append(cfg.Tools, mcpmock.Named(fmt.Sprint("tool", i), nil))
			}
			s, _ := start(b, cfg)
			for b.Loop() {
				_, err := s.Snapshot(b.Context(), upstream.Identity{})
				require.NoError(b, err)
			}
		})
	}
}
