package mcpmock_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/internal/mcpmock"
)

func post(mock http.Handler, body string, header ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"jsonrpc":"2.0",`+body+`}`))
	header = append(header, "Accept", "application/json, text/event-stream", "Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	w := httptest.NewRecorder()
	mock.ServeHTTP(w, r)
	return w
}

func TestStrictAboutSessions(t *testing.T) {
	mock := mcpmock.New(mcpmock.Config{Protocol: "2025-03-26", Sessions: true})
	session := []string{"Mcp-Session-Id", post(mock, `"id":0,"method":"initialize"`).Header().Get("Mcp-Session-Id")}
	const ping = `"id":1,"method":"ping"`
	assert.Equal(t, http.StatusBadRequest, post(mock, ping, session...).Code, "not initialized")
	post(mock, `"method":"notifications/initialized"`, session...)
	assert.Equal(t, http.StatusBadRequest, post(mock, ping).Code, "no session")
	assert.Equal(t, http.StatusOK, post(mock, ping, session...).Code)
	assert.Equal(t, http.StatusBadRequest, post(mock, ping, session...).Code, "a reused id")
	mock.ForgetSessions()
	assert.Equal(t, http.StatusNotFound, post(mock, ping, session...).Code)
	assert.Len(t, mock.Calls("ping"), 5)
}

func TestStrictAboutHeadersAndMeta(t *testing.T) {
	mock := mcpmock.New(mcpmock.Config{})
	const list = `"id":1,"method":"tools/list"`
	const meta = `,"params":{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}`
	header := []string{"Mcp-Protocol-Version", "2026-07-28", "Mcp-Method", "tools/list"}
	assert.Contains(t, post(mock, list+meta, header...).Body.String(), `"tools":[]`)
	assert.Contains(t, post(mock, list+meta).Body.String(), "-32022")
	assert.Contains(t, post(mock, list+meta, header[:2:2]...).Body.String(), "-32020")
	assert.Contains(t, post(mock, list, header...).Body.String(), "-32602")
	assert.Contains(t, post(mock, list+meta+`,"id":2`, header...).Body.String(), "-32700")
}
