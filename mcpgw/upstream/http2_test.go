package upstream_test

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

const (
	frameData, frameHeaders, frameReset, frameSettings, frameGoAway = 0, 1, 3, 4, 7
	flagEndStream, flagEndHeaders                                   = 1, 4
)

type frameWriter func(kind, flags byte, stream uint32, payload ...byte)

// rawHTTP2 serves just enough HTTP/2 to send frames that net/http's server never would.
func rawHTTP2(t *testing.T, onRequest func(write frameWriter, stream uint32, body string)) *upstream.Server {
	srv := httptest.NewUnstartedServer(nil)
	srv.EnableHTTP2 = true
	srv.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		write := func(kind, flags byte, stream uint32, payload ...byte) {
			head := []byte{0, byte(len(payload) >> 8), byte(len(payload)), kind, flags}
			_, _ = conn.Write(append(binary.BigEndian.AppendUint32(head, stream), payload...))
		}
		_, _ = io.CopyN(io.Discard, conn, 24) // the preface
		write(frameSettings, 0, 0)
		var body []byte
		for head := make([]byte, 9); ; {
			if _, err := io.ReadFull(conn, head); err != nil {
				return
			}
			payload := make([]byte, binary.BigEndian.Uint32(head)>>8)
			_, _ = io.ReadFull(conn, payload)
			if head[3] != frameData {
				continue
			}
			if body = append(body, payload...); head[4]&flagEndStream != 0 {
				onRequest(write, binary.BigEndian.Uint32(head[5:]), string(body))
				body = nil
			}
		}
	}}
	srv.StartTLS()
	t.Cleanup(func() { srv.CloseClientConnections(); srv.Close() })
	return dial(t, upstream.HTTPConfig{URL: srv.URL, Client: srv.Client()})
}

func TestHTTP2RepeatsOnlyWhatWasNotProcessed(t *testing.T) {
	for name, tc := range map[string]struct {
		first func(write frameWriter, stream uint32)
		calls int
		want  error
	}{
		"protocol error": {func(w frameWriter, stream uint32) { w(frameReset, 0, stream, 0, 0, 0, 1) }, 1, upstream.ErrOutcomeUnknown},
		"refused stream": {func(w frameWriter, stream uint32) { w(frameReset, 0, stream, 0, 0, 0, 7) }, 2, nil},
		"going away":     {func(w frameWriter, _ uint32) { w(frameGoAway, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0) }, 2, nil},
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			s := rawHTTP2(t, func(write frameWriter, stream uint32, body string) {
				reply := `{"id":"k","result":{}}`
				if strings.Contains(body, "server/discover") {
					reply = `{"id":-1,"result":{"supportedVersions":["2026-07-28"]}}`
				} else if calls.Add(1) == 1 {
					tc.first(write, stream)
					return
				}
				const status200 = 0x88
				write(frameHeaders, flagEndHeaders, stream, status200)
				write(frameData, flagEndStream, stream, []byte(reply)...)
			})
			_, err := try(t, s, keyed("k"))
			assert.ErrorIs(t, err, tc.want)
			assert.EqualValues(t, tc.calls, calls.Load())
		})
	}
}
