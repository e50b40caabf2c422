package services

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

// id declares a required identifier.
func id(name, description string, aliases ...string) rest.Param {
	return rest.Param{Name: name, Description: description, Aliases: aliases, Required: true, Min: 1, Max: 1024}
}

// optional declares a short text that may be left out.
func optional(name, description string) rest.Param {
	return rest.Param{Name: name, Description: description, Max: 1024}
}

// choice declares one of some words, by default the first.
func choice(name, description string, words ...string) rest.Param {
	return rest.Param{Name: name, Description: description, Enum: words, Default: words[0]}
}

// query declares a required search text, which the provider calls as.
func query(as, description string, aliases ...string) rest.Param {
	return rest.Param{Name: "query", As: as, Description: description, Aliases: aliases, Required: true, Min: 1, Max: 4096}
}

// size declares how many items a page holds, which the provider calls as.
func size(name, as, description string, byDefault, most int, aliases ...string) rest.Param {
	return rest.Param{Name: name, As: as, Description: description, Aliases: aliases, Type: rest.Integer, Default: byDefault, Min: 1, Max: most}
}

// pageNumber declares the cursor of a provider that counts pages.
func pageNumber() rest.Param {
	p := rest.Cursor("page")
	p.Pattern = `^[0-9]{0,9}$`
	return p
}

// linkedID returns the id in a pasted link, or else the text itself.
func linkedID(link *regexp.Regexp, text string) string {
	text = strings.TrimSpace(text)
	if match := link.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return text
}

// normalizeTime rewrites an ISO 8601 argument, if given, as RFC 3339. With no offset it is in UTC.
func normalizeTime(args rest.Args, key string) error {
	given := args.String(key)
	if given == "" {
		return nil
	}
	text := strings.Replace(strings.ToUpper(strings.TrimSpace(given)), " ", "T", 1)
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly, "20060102T150405", "20060102"} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07", ""} {
			if t, err := time.Parse(layout+zone, text); err == nil {
				args[key] = t.UTC().Format(time.RFC3339)
				return nil
			}
		}
	}
	return fmt.Errorf("%.100q is not an ISO 8601 time: write it like 2027-01-31T09:00:00+01:00 or 2027-01-31", given)
}
