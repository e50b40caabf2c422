package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

const (
	toolCount = 500
	// domain is that of every address in the records, and must not be in any masked reply.
	domain = "@example.com"
)

// resultSizes holds the size of each tool's text. The other tools are only listed.
var resultSizes = map[string]int{"search_200": 200, "search_4k": 4 << 10, "search_64k": 64 << 10, "save": 200}

// records returns about size bytes of JSON lines. One in eight has an address and a phone number.
func records(size int) string {
	random := rand.New(rand.NewPCG(1, uint64(size)))
	words := strings.Fields("quarterly report renewal pipeline draft review northern region contract forecast meeting notes budget launch")
	var text strings.Builder
	for i := 0; text.Len() < size-60; i++ {
		fmt.Fprintf(&text, `{"id":%d,"title":"%s %s %s","updated":"2026-%02d-%02dT09:30:00Z"`, 1000+random.IntN(900_000),
			words[random.IntN(len(words))], words[random.IntN(len(words))], words[random.IntN(len(words))], 1+random.IntN(12), 1+random.IntN(28))
		if i%8 == 0 {
			fmt.Fprintf(&text, `,"owner":"user%d%s","phone":"415-555-%04d"`, i, domain, 100+random.IntN(100))
		}
		text.WriteString("}\n")
	}
	return text.String()
}

func toolNames() []string {
	var names []string
	for name := range resultSizes {
		names = append(names, name)
	}
	for len(names) < toolCount {
		names = append(names, "lookup_"+strconv.Itoa(len(names)))
	}
	return names
}

// startUpstream serves a mock MCP server that does as little as it can.
func startUpstream(o options) *httptest.Server {
	opening := "{"
	if mcp.IsModernProtocol(o.protocol) {
		opening = `{"resultType":"complete",`
	}
	var tools []string
	for _, name := range toolNames() {
		tools = append(tools, fmt.Sprintf(`{"name":%q,"description":"Search the customer records, and return the best matches as JSON lines.",`+
			`"inputSchema":{"type":"object","properties":{"query":{"type":"string","description":"What to look for"},"limit":{"type":"integer","minimum":1}},"required":["query"]},`+
			`"annotations":{"readOnlyHint":%t}}`, name, name != "save"))
	}
	results := map[string][]byte{"tools/list": []byte(opening + `"tools":[` + strings.Join(tools, ",") + `]}`)}
	if mcp.IsModernProtocol(o.protocol) {
		results["server/discover"] = fmt.Appendf(nil, `%s"supportedVersions":[%q],"capabilities":{"tools":{}}}`, opening, o.protocol)
	} else {
		results["initialize"] = fmt.Appendf(nil, `{"protocolVersion":%q,"capabilities":{"tools":{}},"serverInfo":{"name":"mock","version":"1"}}`, o.protocol)
	}
	for name, size := range resultSizes {
		results["tools/call"+name] = fmt.Appendf(nil, `%s"content":[{"type":"text","text":%s}]}`, opening, jsonx.String(records(size)))
	}
	contentType, before, after := "application/json", "", "}"
	if o.sse {
		contentType, before, after = "text/event-stream", "event: message\ndata: ", "}\n\n"
	}
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a broken body names no method
		id, result := jsonx.Get(body, "id"), results[string(jsonx.Unquote(jsonx.Get(body, "method")))+string(jsonx.Unquote(jsonx.Get(body, "params", "name")))]
		switch {
		case id == nil:
			w.WriteHeader(http.StatusAccepted)
		case result == nil:
			http.Error(w, "unknown method", http.StatusBadRequest)
		default:
			head := fmt.Sprintf(`%s{"jsonrpc":"2.0","id":%s,"result":`, before, id)
			w.Header().Set("Content-Type", contentType)
			if !o.sse {
				w.Header().Set("Content-Length", strconv.Itoa(len(head)+len(result)+len(after)))
			}
			fmt.Fprintf(w, "%s%s%s", head, result, after)
		}
	}))
}
