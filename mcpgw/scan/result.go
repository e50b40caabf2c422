package scan

import "strings"

// media is what an MCP content object says about its own data.
type media struct {
	open     int // where the object starts; a content object is never at 0
	typ      string
	mimeType string
}

// mayBeProtocolField is a quick test that most strings fail.
func (r *reader) mayBeProtocolField() bool {
	if len(r.stack) < 2 {
		return true
	}
	field := &r.stack[len(r.stack)-1]
	return field.name == "data" || field.name == "blob" || !field.plain
}

// findInProtocolField handles s if it is one of the strings of an MCP result
// that are not text, and reports whether it was.
func (p *pass) findInProtocolField(s string) bool {
	path := p.reader.stack
	if len(path) == 1 && (path[0].is("requestState") || path[0].is("nextCursor")) {
		p.findSecrets(s)
		return true
	}
	if len(path) < 3 || len(path) > 5 {
		return false
	}
	field := path[len(path)-1]
	blob := field.is("blob")
	if !blob && !field.is("data") || !isContent(path[:len(path)-1]) {
		return false
	}
	if p.media.open != field.open {
		p.readMedia(field.open)
	}
	textual := blob && isTextual(p.media.mimeType)
	binary := blob && !textual && p.media.mimeType != "" || !blob && (p.media.typ == "image" || p.media.typ == "audio")
	if !textual && !binary {
		return false
	}
	text := s
	escaped := !p.reader.plain && p.folded.fold(s)
	if escaped {
		text = p.folded.text()
	}
	if binary && !isBase64(text) {
		return false
	}
	p.findSecrets(s)
	first, end := len(p.spans), len(text)
	if textual {
		end, _ = p.body(text, 0, p.kinds, true)
	} else if first > 0 {
		p.body(text, 0, 0, true) // keep it base64, or clients reject the whole result
	}
	if escaped {
		p.folded.locate(p.spans[first:])
	}
	if skipSpace(text, end) < len(text) { // not base64 after all
		p.spans = p.spans[:0]
		return false
	}
	return true
}

var wrappedBase64Chars = newCharset(alphanumerics + `-_+/=\`)

func isBase64(s string) bool { return wrappedBase64Chars.skip(s, 0) == len(s) }

// isContent reports whether path leads to a content block or a resource's
// contents, in the result of a tool call, a resource read or a prompt.
func isContent(path []step) bool {
	if path[1].index < 0 || !path[0].is("content") && !path[0].is("contents") && !path[0].is("messages") {
		return false
	}
	for _, s := range path[2:] {
		if !s.is("content") && !s.is("resource") {
			return false
		}
	}
	return true
}

// readMedia reads the object at open, whose type may come after its data.
func (p *pass) readMedia(open int) {
	p.media = media{open: open}
	r := &p.sibling
	r.reset(p.reader.src[open:])
	r.prefix = true
	for r.next() {
		switch {
		case r.token != tokenString || len(r.stack) != 1:
		case r.stack[0].is("type"):
			p.media.typ = unquote(r.text())
		case r.stack[0].is("mimeType"):
			p.media.mimeType = unquote(r.text())
		}
	}
}

func isTextual(mimeType string) bool {
	mimeType, _, _ = strings.Cut(strings.ToLower(mimeType), ";")
	kind, subtype, _ := strings.Cut(strings.TrimSpace(mimeType), "/")
	switch subtype[strings.LastIndexAny(subtype, "+-")+1:] {
	case "json", "jsonl", "ndjson", "xml", "yaml", "toml", "csv", "sql", "javascript", "typescript", "graphql",
		"sh", "mbox", "rtf", "urlencoded":
		return true
	}
	return kind == "text" || kind == "message" || kind == "multipart" || subtype == "x-pem-file"
}
