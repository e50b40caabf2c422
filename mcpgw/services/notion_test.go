package services_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/internal/fakes"
	"github.com/deeplinq/deeplinq/mcpgw"
)

func TestNotionSearchFindsOnlyPages(t *testing.T) {
	r := start(t, "notion")
	assert.Len(t, r.call("search_pages", args{"query": "report", "filter": args{"value": "page"}}).at("results"), 3)
	assert.Empty(t, r.call("search_pages", args{"query": "Customers"}).at("results"))
	r.refuses("search_pages", args{"query": "", "filter": args{"property": "object", "value": "data_source"}}, "use list_databases")
}

func TestNotionQueryTakesEitherKindOfID(t *testing.T) {
	r := start(t, "notion")
	listed := r.call("list_databases", nil)
	for _, id := range []any{listed.at("results.0.id"), listed.at("results.0.parent.database_id")} {
		filter := args{"property": "title", "title": args{"contains": "Globex"}}
		assert.Len(t, r.call("query_database", args{"database_id": id, "filter": filter}).at("results"), 1)
	}
	r.refuses("query_database", args{"database_id": fakes.NotionSplitDatabase}, `("Features")`)
	r.refuses("query_database", args{"database_id": fakes.NotionPage}, "object_not_found")
}

func TestNotionCreateFindsTheKindOfParent(t *testing.T) {
	r := start(t, "notion")
	for parent, kind := range map[string]string{
		fakes.NotionPage: "page_id", fakes.NotionDatabase: "data_source_id", fakes.NotionDataSource: "data_source_id",
	} {
		page := r.call("create_page", args{"parent_id": parent, "title": "Plan", "content": "First line"})
		assert.Equal(t, kind, page.at("parent.type"))
		assert.Equal(t, "Plan", page.at("properties.title.title.0.text.content"))
		assert.Contains(t, r.call("get_page_content", args{"page_id": page.at("id")}).text, "First line")
	}

	// An integration that may only insert is refused both lookups.
	r.Fail(fakes.Failure{Status: http.StatusForbidden}, fakes.Failure{Status: http.StatusForbidden})
	assert.Equal(t, fakes.NotionPage, r.call("create_page", args{"parent_id": fakes.NotionPage, "title": "Plan"}).at("parent.page_id"))

	r.Fail(fakes.Failure{Status: 529, Header: http.Header{"Retry-After": {"120"}}})
	_, err := r.try("create_page", args{"parent_id": fakes.NotionPage, "title": "Plan"})
	assert.EqualError(t, err, "Notion: HTTP 529: service_overload: Scripted failure. (retry after 2m0s)")
	assert.NotErrorIs(t, err, mcpgw.ErrOutcomeUnknown, "only a lookup was sent")
}

func TestNotionUpdateCannotDelete(t *testing.T) {
	r := start(t, "notion")
	r.refuses("update_page", args{"page_id": fakes.NotionPage, "in_trash": true}, "in_trash")
	r.refuses("update_page", args{"page_id": fakes.NotionPage, "properties": args{"in_trash": true}}, "not a property")
	assert.Equal(t, false, r.call("read_page", args{"page_id": fakes.NotionPage}).at("in_trash"))
}

func TestNotionTakesPastedIDs(t *testing.T) {
	r := start(t, "notion")
	bare := strings.ReplaceAll(fakes.NotionPage, "-", "")
	for _, id := range []string{bare, " " + fakes.NotionPage + "\n", "https://www.notion.so/acme/Quarterly-Report-" + bare + "?pvs=4"} {
		assert.Equal(t, fakes.NotionPage, r.call("read_page", args{"page_id": id}).at("id"))
	}
}
