package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"golang.org/x/sync/errgroup"
)

// maxCalls bounds a run by count, as its duration does by time.
const maxCalls = 2_000_000

type benchCase struct {
	name    string
	clients int
	// tool is empty for tools/list.
	tool, token string
	// proxyTo, if not empty, sends the same request through /proxy to this URL, with a secret.
	proxyTo string
}

func cases(t tokens, upstream string) []benchCase {
	return []benchCase{
		{"200 B", 32, "search_200", t.direct, ""},
		{"4 KB, masked", 32, "search_4k", t.direct, ""},
		{"64 KB, masked", 32, "search_64k", t.direct, ""},
		{"list of 500", 1, "", t.direct, ""},
		{"write, depth 3", 32, "save", t.deep, ""},
		{"/proxy, 4 KB", 32, "search_4k", t.direct, upstream},
	}
}

type target struct {
	url string
	pid int
	// gateway is true for the MCP endpoint, which renames tools and masks results.
	gateway bool
}

// load calls a target for a while, and returns how many calls cost its process how much CPU.
func load(ctx context.Context, t target, c benchCase, protocol string, duration time.Duration) (calls int64, cpu time.Duration, err error) {
	transport := &http.Transport{MaxIdleConnsPerHost: c.clients, DisableCompression: true}
	defer transport.CloseIdleConnections()
	before, err := cpuTime(t.pid)
	if err != nil {
		return 0, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, duration+time.Minute)
	defer cancel()
	clients, ctx := errgroup.WithContext(ctx)
	var done atomic.Int64
	deadline := time.Now().Add(duration)
	for range c.clients {
		clients.Go(func() error {
			caller := newCaller(t, c, protocol, transport)
			for id := done.Add(1); ; id = done.Add(1) {
				if err := caller.call(ctx, id); err != nil || id >= maxCalls || time.Now().After(deadline) {
					return err
				}
			}
		})
	}
	if err := clients.Wait(); err != nil {
		return 0, 0, err
	}
	after, err := cpuTime(t.pid)
	return done.Load(), after - before, err
}

type caller struct {
	target
	benchCase
	transport http.RoundTripper
	header    http.Header
	rest      string // the request after its id
	reply     bytes.Buffer
	first     []byte // the first reply after its id
}

func newCaller(t target, c benchCase, protocol string, transport http.RoundTripper) *caller {
	header := http.Header{
		"Authorization": {"Bearer " + c.token}, "Content-Type": {"application/json"},
		"Accept": {"application/json, text/event-stream"}, mcp.HeaderProtocolVersion: {protocol},
	}
	if c.proxyTo != "" {
		header.Set("X-Target-Base-URL", c.proxyTo)
		header.Set("X-Deeptrail-Secret-Name", secretName)
	}
	method, name := "tools/list", c.tool
	var params []string
	if name != "" {
		if method = "tools/call"; t.gateway {
			name = "crm__" + name
		}
		params = append(params, fmt.Sprintf(`"name":%q,"arguments":{"query":"open renewals in the northern region","limit":10}`, name))
	}
	if mcp.IsModernProtocol(protocol) {
		params = append(params, fmt.Sprintf(`"_meta":{%q:%q,%q:{}}`, mcp.MetaKeyProtocolVersion, protocol, mcp.MetaKeyClientCapabilities))
		header[mcp.HeaderMethod], header[mcp.HeaderName] = []string{method}, []string{name}
	}
	return &caller{target: t, benchCase: c, transport: transport, header: header, rest: fmt.Sprintf(`,"method":%q,"params":{%s}}`, method, strings.Join(params, ","))}
}

// call checks every reply: the first by what it holds, and the others against the first.
func (c *caller) call(ctx context.Context, id int64) error {
	start := `{"jsonrpc":"2.0","id":` + strconv.FormatInt(id, 10)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, strings.NewReader(start+c.rest))
	if err != nil {
		return err
	}
	req.Header = c.header
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	c.reply.Reset()
	if _, err := c.reply.ReadFrom(resp.Body); err != nil {
		return err
	}
	_, result, found := bytes.Cut(c.reply.Bytes(), []byte(start+`,"result":`))
	if c.first == nil && found && c.plausible(result) {
		c.first = bytes.Clone(result)
	}
	if !found || c.first == nil || !bytes.Equal(result, c.first) {
		return fmt.Errorf("wrong reply (%s): %.300s", resp.Status, c.reply.Bytes())
	}
	return nil
}

func (c *caller) plausible(result []byte) bool {
	count := func(text string) int { return bytes.Count(result, []byte(text)) }
	if c.tool == "" {
		return count(`"inputSchema"`) == toolCount
	}
	text := records(resultSizes[c.tool])
	addresses := strings.Count(text, domain)
	if count(`\n`) != strings.Count(text, "\n") {
		return false
	}
	if !c.gateway {
		return count(domain) == addresses
	}
	return count(domain) == 0 && count("[EMAIL REDACTED]") == addresses && count("[PHONE REDACTED]") == addresses
}

// cpuTime returns the user and system time of a whole process, background work included.
func cpuTime(pid int) (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	// The fields after the name in parentheses start at the third; the times are the 14th and 15th.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	var user, system time.Duration
	_, err = fmt.Sscan(fields[11]+" "+fields[12], &user, &system)
	const tick = 10 * time.Millisecond
	return (user + system) * tick, err
}

func peakMemory(pid int) (string, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return "", err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int
	_, err = fmt.Sscan(rest, &kibibytes)
	return fmt.Sprintf("%d MiB", kibibytes>>10), err
}
