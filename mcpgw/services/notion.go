package services

import (
	"context"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/deeplinq/deeplinq/mcpgw/rest"
)

// Notion's lists already carry next_cursor, so it needs no NextCursor.
func notion() rest.Config {
	read := []string{"read_content"}
	page, cursor := id("page_id", "Notion page ID"), rest.Cursor("start_cursor")
	only := func(kind string) rest.Args { return rest.Args{"property": "object", "value": kind} }
	return rest.Config{
		Name: "notion", Title: "Notion", BaseURL: "https://api.notion.com/v1",
		Header:   http.Header{"Notion-Version": {"2026-03-11"}},
		Diagnose: diagnoseNotion,
		Tools: []rest.Tool{{
			Name: "search_pages", Description: "Search for pages in Notion workspace",
			Permission: "notion:pages:search", Scopes: []string{"read_content", "read_pages", "search_content"},
			Route: "POST /search", ReadOnly: true, Fixed: rest.Args{"filter": only("page")}, Prepare: refuseOtherObjects,
			Params: []rest.Param{
				{Name: "query", Description: "Search query", Required: true, Max: 4096},
				size("limit", "page_size", "Max results", 10, 100),
				{
					Name: "filter", As: "asked", Description: "Filter criteria", Type: rest.Object,
					Properties: []byte(`{"property":{"type":"string"},"value":{"type":"string"}}`),
				},
				cursor,
			},
		}, {
			Name: "read_page", Description: "Read a specific Notion page by ID",
			Permission: "notion:pages:read", Scopes: []string{"read_content", "read_pages"},
			Route: "GET /pages/{page_id}", Params: []rest.Param{page}, Prepare: acceptPageLink,
		}, {
			Name: "get_page_content", Description: "Get the content blocks of a Notion page",
			Permission: "notion:blocks:read", Scopes: read,
			Route: "GET /blocks/{page_id}/children", Prepare: acceptPageLink,
			Params: []rest.Param{page, size("page_size", "", "Number of blocks to return", 100, 100), cursor},
		}, {
			Name: "create_page", Description: "Create a new page in Notion",
			Permission: "notion:pages:create", Scopes: []string{"insert_content"},
			Route: "POST /pages", Prepare: preparePage,
			Params: []rest.Param{
				id("parent_id", "Parent page or database ID"),
				{Name: "title", Description: "Page title", Required: true, Max: 2000},
				{Name: "content", As: "markdown", Description: "Page content (markdown)", Max: 500_000},
			},
		}, {
			Name: "update_page", Description: "Update an existing Notion page",
			Permission: "notion:pages:update", Scopes: []string{"update_content", "insert_content"},
			Route: "PATCH /pages/{page_id}", Idempotent: true, Prepare: acceptPageLink,
			Params: []rest.Param{page, {Name: "properties", Description: "Properties to update", Type: rest.Object}},
		}, {
			Name: "delete_page", Description: "Archive/delete a Notion page",
			Permission: "notion:pages:delete", Scopes: []string{"update_content"},
			Route: "PATCH /pages/{page_id}", Idempotent: true, Fixed: rest.Args{"in_trash": true},
			Params: []rest.Param{page}, Prepare: acceptPageLink,
		}, {
			Name: "list_databases", Description: "List all databases in Notion workspace",
			Permission: "notion:databases:list", Scopes: read,
			Route: "POST /search", ReadOnly: true, Fixed: rest.Args{"filter": only("data_source")},
			Params: []rest.Param{size("page_size", "", "Max databases to return", 10, 100), cursor},
		}, {
			Name: "query_database", Description: "Query a Notion database with filters",
			Permission: "notion:databases:query", Scopes: read,
			Route: "POST /data_sources/{database_id}/query", ReadOnly: true, Prepare: prepareQuery,
			Params: []rest.Param{
				id("database_id", "Database ID"),
				{Name: "filter", Description: "Notion filter object", Type: rest.Object},
				size("page_size", "", "Max results", 100, 100),
				cursor,
			},
		}},
	}
}

func diagnoseNotion(r *rest.Response) *rest.Error {
	e := rest.Diagnose(r)
	if e == nil {
		return nil
	}
	if code := r.String("code"); code != "" {
		e.Message = code + ": " + e.Message
	}
	return e
}

var notionLink = regexp.MustCompile(`^https://(?:[\w-]+\.)*notion\.(?:so|site|com)/[^?#]*([0-9a-f]{32})/?(?:[?#]|$)`)

func acceptPageLink(_ context.Context, c *rest.Call) error {
	c.Args["page_id"] = linkedID(notionLink, c.Args.String("page_id"))
	return nil
}

// refuseOtherObjects keeps a page search from doing what notion:databases:list guards.
func refuseOtherObjects(_ context.Context, c *rest.Call) error {
	raw, given := c.Args["asked"].(stdjson.RawMessage)
	delete(c.Args, "asked")
	filter := struct {
		Property string `json:"property"`
		Value    string `json:"value"`
	}{"object", "page"}
	if given && (json.Unmarshal(raw, &filter, json.RejectUnknownMembers(true)) != nil || filter.Property != "object" || filter.Value != "page") {
		return errors.New(`filter can only be {"property":"object","value":"page"}: use list_databases to find databases`)
	}
	return nil
}

func prepareQuery(ctx context.Context, c *rest.Call) (err error) {
	c.Args["database_id"], _, err = dataSource(ctx, c, "databases", linkedID(notionLink, c.Args.String("database_id")))
	return err
}

// preparePage finds out whether the parent is a database, a data source or a page.
func preparePage(ctx context.Context, c *rest.Call) error {
	title := []rest.Args{{"text": rest.Args{"content": c.Args.Take("title")}}}
	c.Args["properties"] = rest.Args{"title": rest.Args{"title": title}}
	parent := linkedID(notionLink, c.Args.Take("parent_id"))
	for _, collection := range []string{"databases", "data_sources"} {
		if source, found, err := dataSource(ctx, c, collection, parent); found || err != nil {
			c.Args["parent"] = rest.Args{"data_source_id": source}
			return err
		}
	}
	c.Args["parent"] = rest.Args{"page_id": parent}
	return nil
}

// dataSource looks for an id in a collection and returns the data source that it stands for. If
// the id is of another kind, or the integration may only insert, the id comes back as it is.
func dataSource(ctx context.Context, c *rest.Call, collection, id string) (source string, found bool, err error) {
	var reply struct {
		Object  string `json:"object"`
		Sources []struct {
			ID   string `json:"id"`
			Name string `json:"name"`
		} `json:"data_sources"`
	}
	err = c.Lookup(ctx, "GET /"+collection+"/{id}", rest.Args{"id": id}, &reply)
	if refusal, ok := errors.AsType[*rest.Error](err); ok && refusal.Kind == rest.Refused {
		return id, false, nil
	}
	if err != nil || len(reply.Sources) == 0 {
		return id, reply.Object == "data_source", err
	}
	if len(reply.Sources) == 1 {
		return reply.Sources[0].ID, true, nil
	}
	var choices []string
	for _, s := range reply.Sources {
		choices = append(choices, fmt.Sprintf("%s (%q)", s.ID, s.Name))
	}
	return "", true, fmt.Errorf("the database has several data sources, so pass one of their IDs: %s", strings.Join(choices, ", "))
}
