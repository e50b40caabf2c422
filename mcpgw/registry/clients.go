package registry

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

// newClient returns a client that has not connected yet.
func (r *Registry) newClient(rec *record, s *secrets) (*upstream.Server, error) {
	if rec.Stdio {
		declared := r.stdio[rec.Slug]
		return upstream.NewStdio(upstream.StdioConfig{
			Command: declared.Command, Args: declared.Args, Env: declared.Env, Dir: declared.Dir,
			MaxReply: r.maxResult, Logger: r.db.Logger().With("mcp_server", rec.Slug),
		})
	}
	cfg := upstream.HTTPConfig{URL: rec.URL, Header: http.Header{}, Client: r.egress.Client(), MaxReply: r.maxResult}
	if s.Query != "" {
		cfg.URL += "?" + s.Query
	}
	for name, value := range s.Headers {
		cfg.Header.Set(name, value)
	}
	return upstream.NewHTTP(cfg)
}

// A clientSet holds the clients that calls use. They outlive cache refills, so a sync or a new
// policy ends no user's session.
type clientSet struct {
	mu      sync.Mutex
	byOrg   map[string]map[string]liveClient // then by server id
	closed  bool
	closing sync.WaitGroup
}

type liveClient struct {
	*upstream.Server
	headerChanges int
}

// get returns rec's client, from open if there is none for its headers or for later ones.
func (c *clientSet) get(rec *record, open func() (*upstream.Server, error)) (*upstream.Server, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errors.New("the gateway is shutting down")
	}
	if live, ok := c.byOrg[rec.Org][rec.ID]; ok && live.headerChanges >= rec.HeaderChanges {
		return live.Server, nil
	}
	client, err := open()
	if err != nil {
		return nil, err
	}
	c.retire(rec.Org, rec.ID)
	if c.byOrg == nil {
		c.byOrg = make(map[string]map[string]liveClient)
	}
	if c.byOrg[rec.Org] == nil {
		c.byOrg[rec.Org] = make(map[string]liveClient)
	}
	c.byOrg[rec.Org][rec.ID] = liveClient{client, rec.HeaderChanges}
	return client, nil
}

// servers returns the ids of an organization's servers that have a client.
func (c *clientSet) servers(org string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.byOrg[org]))
}

func (c *clientSet) drop(org, id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retire(org, id)
}

// retire closes a client in the background, since ending its sessions waits for the upstream.
func (c *clientSet) retire(org, id string) {
	if live, ok := c.byOrg[org][id]; ok {
		delete(c.byOrg[org], id)
		c.closing.Go(func() { _ = live.Close() })
	}
}

func (c *clientSet) close() {
	c.mu.Lock()
	c.closed = true
	for org, clients := range c.byOrg {
		for id := range clients {
			c.retire(org, id)
		}
	}
	c.mu.Unlock()
	c.closing.Wait()
}
