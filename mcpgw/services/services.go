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
	// Client sends the requests. The default uses [http.DefaultTransport].
	Client *http.Client
	// HandleKey is 32 secret bytes that seal calendar ids into opaque handles. It must be the same
	// across restarts and replicas, and is required unless gcalendar is disabled.
	HandleKey []byte
}

func declarations() []rest.Config {
	return []rest.Config{notion()}
}

// Names lists the built-in services.
func Names() []string {
	var names []string
	for _, service := range declarations() {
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
	var backends []mcpgw.ToolBackend
	for _, declared := range declarations() {
		if origin, ok := config.URLs[declared.Name]; ok {
			var err error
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

// id declares a required identifier.
func id(name, description string, aliases ...string) rest.Param {
	return rest.Param{Name: name, Description: description, Aliases: aliases, Required: true, Min: 1, Max: 1024}
}

// query declares a required search text, which the provider calls as.
func query(as, description string, aliases ...string) rest.Param {
	return rest.Param{Name: "query", As: as, Description: description, Aliases: aliases, Required: true, Min: 1, Max: 4096}
}

// size declares how many items a page holds, which the provider calls as.
func size(name, as, description string, byDefault, most int, aliases ...string) rest.Param {
	return rest.Param{Name: name, As: as, Description: description, Aliases: aliases, Type: rest.Integer, Default: byDefault, Min: 1, Max: most}
}
