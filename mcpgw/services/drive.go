package services

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

const driveFields = "id,name,mimeType,description,size,createdTime,modifiedTime,parents,trashed,webViewLink,owners(displayName,emailAddress)"

func drive() rest.Config {
	scopes := googleScopes("drive", "drive.readonly", "drive.file", "drive.metadata", "drive.metadata.readonly")
	file, cursor := id("file_id", "Drive file ID", "fileId"), rest.Cursor("pageToken")
	list := func(q string) rest.Args {
		return rest.Args{
			"q": q, "fields": "nextPageToken,incompleteSearch,files(" + driveFields + ")",
			"supportsAllDrives": true, "includeItemsFromAllDrives": true,
		}
	}
	return google(rest.Config{
		Name: "gdrive", Title: "Google Drive", BaseURL: "https://www.googleapis.com/drive/v3",
		Tools: []rest.Tool{{
			Name: "search_files", Description: "Search Drive files by query",
			Permission: "gdrive:files:search", Scopes: scopes,
			Route: "GET /files", Fixed: list(""),
			Params: []rest.Param{
				query("", "Search query (plain text or Drive query syntax)", "q"),
				size("limit", "pageSize", "Max results", 10, 1000, "max_results", "page_size", "pageSize"), cursor,
			},
			Prepare: func(_ context.Context, c *rest.Call) (err error) {
				c.Args["q"], err = driveQuery(strings.TrimSpace(c.Args.Take("query")))
				return err
			},
		}, {
			Name: "read_file", Description: "Get file metadata by ID",
			Permission: "gdrive:files:read", Scopes: scopes,
			Route: "GET /files/{file_id}", Fixed: rest.Args{"fields": driveFields, "supportsAllDrives": true},
			Params: []rest.Param{file}, Prepare: prepareFileID,
		}, {
			Name: "list_files", Description: "List files in the user's Drive",
			Permission: "gdrive:files:list", Scopes: scopes,
			Route: "GET /files", Fixed: list("trashed = false"),
			Params: []rest.Param{
				size("page_size", "pageSize", "Max results", 20, 1000, "pageSize", "max_results"),
				{Name: "order_by", As: "orderBy", Aliases: []string{"orderBy"}, Description: "Sort order", Default: "modifiedTime desc", Max: 256},
				cursor,
			},
		}, {
			Name: "get_file_metadata", Description: "Get full file metadata",
			Permission: "gdrive:files:metadata", Scopes: scopes,
			Route: "GET /files/{file_id}", Fixed: rest.Args{"fields": "*", "supportsAllDrives": true},
			Params: []rest.Param{file}, Prepare: prepareFileID,
		}},
	})
}

var driveLink = regexp.MustCompile(`^https://(?:docs|drive)\.google\.com/(?:[^?#]*/(?:d|folders)/|open\?id=)([\w-]+)`)

func prepareFileID(_ context.Context, c *rest.Call) error {
	file := linkedID(driveLink, c.Args.String("file_id"))
	if file == "generateIds" || file == "generateCseToken" { // other methods at the same path
		return fmt.Errorf("%s is not a file ID", file)
	}
	c.Args["file_id"] = file
	return nil
}

const (
	driveString = `(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")`
	driveTest   = `(?:name|fullText|mimeType|modifiedTime|viewedByMeTime|createdTime|trashed|starred|sharedWithMe|` +
		`visibility|shortcutDetails\.targetId|labels/[\w.]+)(?:\s+contains\b|\s*(?:[!<>]?=|[<>]))`
)

var (
	// driveClause matches what opens before a term, the term, what closes after it, and a joiner.
	driveClause = regexp.MustCompile(`(?i)^((?:\s|\(|not\b)*)(` +
		driveTest + `\s*(?:` + driveString + `|true|false|\d+)|sharedWithMe|` +
		driveString + `\s+in\s+(?:parents|owners|writers|readers|labels(?:/[\w.]+)?)|` +
		`(?:app)?properties\s+has\s*\{\s*key\s*=\s*` + driveString + `(?:\s+and\s+value\s*=\s*` + driveString + `)?\s*\}` +
		`)([\s)]*)(and\b|or\b|$)`)
	driveSyntax = regexp.MustCompile(`(?i)^(?:\s|\(|not\b)*` + driveTest)
)

// driveQuery passes on what parses as Drive's query syntax, and quotes anything else as text to
// search for. Either way, trashed files are left out unless the query asks about them.
func driveQuery(text string) (string, error) {
	depth, trashed := 0, false
	for left := text; depth >= 0; {
		clause := driveClause.FindStringSubmatch(left)
		if clause == nil {
			break
		}
		left = left[len(clause[0]):]
		depth += strings.Count(clause[1], "(") - strings.Count(clause[3], ")")
		trashed = trashed || strings.HasPrefix(strings.ToLower(clause[2]), "trashed")
		if clause[4] == "" && depth == 0 {
			if trashed {
				return text, nil
			}
			return "(" + text + ") and trashed = false", nil
		}
	}
	if driveSyntax.MatchString(text) {
		return "", errors.New(`query starts as Drive query syntax but does not parse: balance the parentheses and quote each value, as in name contains 'budget'`)
	}
	return "fullText contains '" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text) + "' and trashed = false", nil
}
