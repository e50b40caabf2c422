package fakes

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strings"
)

// Seeded Notion objects. Three pages have "Report" in their title.
const (
	// NotionPage is titled "Quarterly Report". Its properties and its blocks hold Email and Phone.
	NotionPage = "1f3c9a52-7b1e-4d0a-9c44-5e2b8a6d0001"
	// NotionDatabase has one data source, NotionDataSource, with three rows.
	NotionDatabase   = "2a7d4e10-93cf-4b6b-8f21-c0de5a7b0001"
	NotionDataSource = "3b8e5f21-a4d0-4c7c-9a32-d1ef6b8c0001"
	// NotionSplitDatabase has two data sources.
	NotionSplitDatabase = "2a7d4e10-93cf-4b6b-8f21-c0de5a7b0002"
)

type notion struct {
	objects []object
	blocks  map[any][]object
}

// NewNotion returns Notion's API at version 2026-03-11.
func NewNotion(token string) *Server {
	n := &notion{blocks: map[any][]object{}}
	workspace := object{"type": "workspace", "workspace": true}
	n.addPage(workspace, object{
		"title": notionTitle("Quarterly Report"),
		"Owner": object{"type": "email", "email": Email},
		"Phone": object{"type": "phone_number", "phone_number": Phone},
	}, "Revenue grew.\n"+contact+"\nNext review in March.")
	n.addPage(workspace, object{"title": notionTitle("Incident Report")}, "")
	n.addPage(workspace, object{"title": notionTitle("Expense Report")}, "")
	n.addDatabase(NotionDatabase, "Customers")
	n.addDatabase(NotionSplitDatabase, "Bugs", "Features")
	for _, name := range []string{"Acme", "Globex", "Initech"} {
		n.addPage(object{"data_source_id": NotionDataSource},
			object{"title": notionTitle(name), "Contact": object{"type": "email", "email": Email}}, "")
	}

	s := &Server{token: token, refuse: notionError, check: func(r *http.Request) *reply {
		switch {
		case r.Header.Get("Notion-Version") != "2026-03-11":
			return new(notionError(http.StatusBadRequest, "Notion-Version header failed validation."))
		case r.Method != http.MethodGet && r.Header.Get("Content-Type") != "application/json":
			return new(notionError(http.StatusBadRequest, "Error parsing JSON body."))
		}
		return nil
	}}
	s.handle("POST /v1/search", "query filter sort page_size start_cursor", n.search)
	s.handle("POST /v1/pages", "parent properties markdown children icon cover", n.create)
	s.handle("GET /v1/pages/{id}", "", n.with("page", notionGet))
	s.handle("GET /v1/databases/{id}", "", n.with("database", notionGet))
	s.handle("GET /v1/data_sources/{id}", "", n.with("data_source", notionGet))
	s.handle("PATCH /v1/pages/{id}", "properties in_trash erase_content icon cover", n.with("page", notionUpdate))
	s.handle("POST /v1/data_sources/{id}/query", "filter sorts page_size start_cursor", n.with("data_source", n.query))
	s.handle("GET /v1/blocks/{id}/children", "page_size start_cursor", n.with("page", func(r *request, page object) reply {
		return notionList(r, n.blocks[page["id"]])
	}))
	return s
}

func notionError(status int, message string) reply {
	code := map[int]string{
		400: "validation_error", 401: "unauthorized", 403: "restricted_resource", 404: "object_not_found",
		409: "conflict_error", 429: "rate_limited", 503: "service_unavailable", 529: "service_overload",
	}[status]
	return reply{status: status, body: object{"object": "error", "status": status, "code": cmp.Or(code, "internal_server_error"), "message": message}}
}

func notionText(text string) []object {
	return []object{{"type": "text", "text": object{"content": text}, "plain_text": text}}
}

func notionTitle(text string) object {
	return object{"id": "title", "type": "title", "title": notionText(text)}
}

func (n *notion) addPage(parent, properties object, content string) object {
	id := fmt.Sprintf("%s%04x", NotionPage[:32], len(n.objects)+1)
	page := object{
		"object": "page", "id": id, "parent": parent, "properties": properties, "in_trash": false,
		"created_time": "2026-04-14T07:14:00.000Z", "url": "https://www.notion.so/" + strings.ReplaceAll(id, "-", ""),
	}
	n.objects = append(n.objects, page)
	for line := range strings.Lines(content) {
		n.blocks[id] = append(n.blocks[id], object{
			"object": "block", "id": fmt.Sprintf("b10c%04x%s", len(n.blocks[id]), id[8:]), "has_children": false,
			"type": "paragraph", "paragraph": object{"rich_text": notionText(strings.TrimSpace(line))},
		})
	}
	return page
}

func (n *notion) addDatabase(id string, names ...string) {
	var sources []object
	for i, name := range names {
		source := fmt.Sprintf("%s%02d%s", NotionDataSource[:32], i, id[34:])
		sources = append(sources, object{"id": source, "name": name})
		n.objects = append(n.objects, object{
			"object": "data_source", "id": source, "title": notionText(name), "in_trash": false,
			"parent": object{"type": "database_id", "database_id": id},
		})
	}
	n.objects = append(n.objects, object{"object": "database", "id": id, "data_sources": sources})
}

var notionID = regexp.MustCompile(`^([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})$`)

func (n *notion) lookup(r *request, kind, id string, then func(*request, object) reply) reply {
	r.require(notionID.MatchString(id), "%s_id should be a valid uuid", kind)
	found := find(n.objects, "id", notionID.ReplaceAllString(id, "$1-$2-$3-$4-$5"))
	if found["object"] != kind {
		return notionError(http.StatusNotFound, fmt.Sprintf("Could not find %s with ID: %s.", kind, id))
	}
	return then(r, found)
}

func (n *notion) with(kind string, then func(*request, object) reply) func(*request) reply {
	return func(r *request) reply { return n.lookup(r, kind, r.PathValue("id"), then) }
}

func notionGet(_ *request, found object) reply { return ok(found) }

func notionList(r *request, items []object) reply {
	page, next := r.page(items, "start_cursor", r.number("page_size", 100, 100))
	list := object{"object": "list", "results": page, "has_more": next != "", "next_cursor": nil}
	if next != "" {
		list["next_cursor"] = next
	}
	return ok(list)
}

func (n *notion) search(r *request) reply {
	filter, _ := r.body["filter"].(object)
	kind := filter["value"]
	r.require(r.body["filter"] == nil || filter["property"] == "object" && (kind == "page" || kind == "data_source"),
		`body.filter.value should be "page" or "data_source"`)
	return notionList(r, where(n.objects, func(o object) bool {
		properties, _ := o["properties"].(object)
		return o["in_trash"] == false && (kind == nil || o["object"] == kind) &&
			mentions([]any{o["title"], properties["title"]}, r.text("query"))
	}))
}

// query knows one filter: {"property": "title", "title": {"contains": text}}.
func (n *notion) query(r *request, source object) reply {
	filter, _ := r.body["filter"].(object)
	condition, _ := filter["title"].(object)
	text, isText := condition["contains"].(string)
	r.require(r.body["filter"] == nil || filter["property"] == "title" && isText, "body.filter failed validation")
	return notionList(r, where(n.objects, func(o object) bool {
		parent, _ := o["parent"].(object)
		properties, _ := o["properties"].(object)
		return parent["data_source_id"] == source["id"] && o["in_trash"] == false && mentions(properties["title"], text)
	}))
}

func (n *notion) create(r *request) reply {
	parent, _ := r.body["parent"].(object)
	properties, _ := r.body["properties"].(object)
	title, _ := properties["title"].(object)
	_, titled := title["title"].([]any)
	content := r.text("markdown")
	r.require(titled, "body.properties.title.title should be an array")
	r.require(content == "" || r.body["children"] == nil, "markdown and children exclude each other")
	for _, kind := range []string{"page", "data_source"} {
		if id, given := parent[kind+"_id"].(string); given && r.problem == "" {
			return n.lookup(r, kind, id, func(_ *request, found object) reply {
				return ok(n.addPage(object{"type": kind + "_id", kind + "_id": found["id"]}, properties, content))
			})
		}
	}
	return notionError(http.StatusBadRequest, "body.parent should have a page_id or a data_source_id")
}

func notionUpdate(r *request, page object) reply {
	current, _ := page["properties"].(object)
	changes, _ := r.body["properties"].(object)
	for name, change := range changes {
		_, isObject := change.(object)
		r.require(current[name] != nil && isObject, "%s is not a property that exists.", name)
	}
	if r.require(changes == nil || page["in_trash"] == false, "Can't edit a page that is in the trash.") {
		maps.Copy(current, changes)
		if trash, given := r.body["in_trash"].(bool); given {
			page["in_trash"] = trash
		}
	}
	return ok(page)
}
