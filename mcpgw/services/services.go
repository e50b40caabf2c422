// Package services holds the built-in services: Notion, Slack, Google Drive, Google Calendar,
// Gmail and GitHub. Each acts with the calling user's own OAuth token. To add another, see [rest].
package services

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/deeplinq/deeplinq/mcpgw"
	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

// Config adjusts the built-in services.
type Config struct {
	// URLs replaces the scheme, host and port of the named services' APIs.
	URLs map[string]string
	// Disabled names the services to leave out.
	Disabled []string
	// Client, if set, sends the requests; see [rest.Config].
	Client *http.Client
	// HandleKey is 32 secret bytes that seal calendar ids into opaque handles. It must be the same
	// across restarts and replicas, and is required unless gcalendar is disabled.
	HandleKey []byte
}

func declarations(h *handles) []rest.Config {
	return []rest.Config{notion(), slack(), drive(), calendar(h), gmail(), github()}
}

// Names lists the built-in services.
func Names() []string {
	var names []string
	for _, service := range declarations(nil) {
		names = append(names, service.Name)
	}
	return names
}

// New returns the enabled services in the order of [Names]. Each is an [mcpgw.Service].
func New(config Config) ([]mcpgw.ToolBackend, error) {
	names := Names()
	for _, name := range append(slices.Sorted(maps.Keys(config.URLs)), config.Disabled...) {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no built-in service %q: choose from %s", name, strings.Join(names, ", "))
		}
	}
	h, err := newHandles(config.HandleKey)
	if err != nil && !slices.Contains(config.Disabled, "gcalendar") {
		return nil, err
	}
	var backends []mcpgw.ToolBackend
	for _, declared := range declarations(h) {
		if origin, ok := config.URLs[declared.Name]; ok {
			if declared.BaseURL, err = rebase(declared.BaseURL, origin); err != nil {
				return nil, fmt.Errorf("the URL for %s %w", declared.Name, err)
			}
		}
		declared.Client = config.Client
		service, err := rest.New(declared)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(config.Disabled, declared.Name) {
			backends = append(backends, service)
		}
	}
	return backends, nil
}

// rebase moves base to another origin. Its error leaves the origin out, as it may hold a password.
func rebase(base, origin string) (string, error) {
	from, _ := url.Parse(base)
	origin = strings.TrimSuffix(strings.TrimSpace(origin), "/")
	if to, err := url.Parse(origin); err != nil || !strings.EqualFold(origin, to.Scheme+"://"+to.Host) {
		return "", fmt.Errorf("must be only a scheme, host and port, such as https://%s", from.Host)
	}
	return origin + from.Path, nil
}
