package fakes

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// DriveFile is named "Budget 2027", and its description holds Email and Phone. Two more files and
// one in the trash also have "budget" in their names.
const DriveFile = "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs"

var (
	driveTerm  = regexp.MustCompile(`(name|fullText) contains '((?:[^'\\]|\\['\\])*)'|trashed ?= ?(true|false)`)
	driveShape = regexp.MustCompile(`^\(*T\)*( and \(*T\)*)*$`)
	driveOrder = regexp.MustCompile(`^((createdTime|folder|modifiedByMeTime|modifiedTime|name|name_natural|quotaBytesUsed|` +
		`recency|sharedWithMeTime|starred|viewedByMeTime)( desc)?(, ?|$))*$`)
	driveField = regexp.MustCompile(`\w+`)
)

// NewDrive returns Google Drive's API v3. Its queries are "name contains", "fullText contains" and
// "trashed =", joined by "and".
func NewDrive(token string) *Server {
	var files []object
	for i, name := range []string{"Budget 2027", "Dana's budget notes", `Budget C:\drafts`, "Old budget"} {
		id := DriveFile + strings.Repeat("x", i)
		files = append(files, object{
			"kind": "drive#file", "id": id, "name": name, "mimeType": "application/vnd.google-apps.document",
			"description": contact, "size": "4096", "trashed": i == 3, "starred": false, "parents": []string{"0AHk3root"},
			"createdTime": "2026-04-01T08:00:00.000Z", "modifiedTime": "2026-04-14T07:14:06.717Z",
			"webViewLink": "https://docs.google.com/document/d/" + id + "/edit",
			"owners":      []object{{"displayName": "Dana Whitfield", "emailAddress": Email}},
		})
	}
	s := &Server{token: token, refuse: googleError}
	s.handle("GET /drive/v3/files", "q pageSize pageToken orderBy fields supportsAllDrives includeItemsFromAllDrives", func(r *request) reply {
		q, order := r.text("q"), r.text("orderBy")
		r.require(q == "" || driveShape.MatchString(driveTerm.ReplaceAllString(q, "T")), "Invalid Value: q")
		r.require(driveOrder.MatchString(order), "Invalid Value: orderBy")
		r.require(order == "" || !strings.Contains(q, "fullText"), "Sorting is not supported for queries with fullText terms.")
		r.require(r.text("includeItemsFromAllDrives") == "" || r.text("supportsAllDrives") == "true", "supportsAllDrives must be true")
		var found []object
		for _, file := range where(files, func(file object) bool { return driveMatches(file, q) }) {
			found = append(found, driveSelect(r, file))
		}
		list := googleList(r, "files", found, r.number("pageSize", 100, 1000))
		if fields := r.text("fields"); fields != "" && !strings.Contains(fields, "nextPageToken") {
			delete(list, "nextPageToken")
		}
		return ok(list)
	})
	s.handle("GET /drive/v3/files/{id}", "fields supportsAllDrives", func(r *request) reply {
		if file := find(files, "id", r.PathValue("id")); file != nil {
			return ok(driveSelect(r, file))
		}
		return googleNotFound()
	})
	return s
}

func driveMatches(file object, q string) bool {
	for _, term := range driveTerm.FindAllStringSubmatch(q, -1) {
		text := strings.NewReplacer(`\\`, `\`, `\'`, `'`).Replace(term[2])
		if !mentions(file["name"], text) && (term[1] != "fullText" || !mentions(file["description"], text)) || !mentions(file["trashed"], term[3]) {
			return false
		}
	}
	return true
}

// driveSelect keeps the members that the fields parameter names, by default only four.
func driveSelect(r *request, file object) object {
	fields := r.text("fields")
	switch fields {
	case "*":
		return maps.Clone(file)
	case "":
		fields = "kind,id,name,mimeType"
	}
	selected := object{}
	for _, name := range driveField.FindAllString(fields, -1) {
		if value, known := file[name]; known {
			selected[name] = value
		} else {
			others := []string{"nextPageToken", "incompleteSearch", "files", "displayName", "emailAddress"}
			r.require(slices.Contains(others, name), "Invalid field selection %s", name)
		}
	}
	return selected
}
