// Package scan masks personal data and credentials in tool results, and looks
// for prompt injection in tool arguments.
//
// The zero [Masker] masks every [Kind] in text, in JSON and in MCP results.
// [Injection] checks a text and [Arguments] a tool call's arguments. The
// injection scan is a heuristic in front of the real control, least privilege.
//
// Everything here is safe for concurrent use and takes time linear in its
// input. Clean input causes no allocation once the destination has room.
package scan

import "strings"

// Masker replaces sensitive data with masks such as [EMAIL REDACTED]. It needs
// no set-up, so build one for each call.
type Masker struct {
	// Exempt is the kinds to leave alone. The zero value masks everything.
	Exempt Kind
	// Secrets are exact credentials to remove whatever is exempt, also where
	// they are JSON-escaped, percent-encoded or inside base64.
	Secrets []string
	// Shape, if not nil, says which values must remain email addresses.
	Shape *Shape
}

// Text returns s masked. If s is a JSON object or array, it stays valid.
func (m Masker) Text(s string) string {
	p := newPass(All&^m.Exempt, m.Secrets)
	defer p.release()
	if p.find(s); len(p.spans) == 0 {
		return s
	}
	return asString(p.apply(make([]byte, 0, len(s)+len(emailMask)), s, false))
}

// JSON appends to dst a copy of the JSON value src with its strings masked.
// Every other byte stays as it was. The two slices must not overlap. If src is
// malformed or nested deeper than [MaxDepth], JSON returns dst at its original
// length and an error that quotes nothing of src.
func (m Masker) JSON(dst, src []byte) ([]byte, error) {
	return m.document(dst, asString(src), nil)
}

// Result is [Masker.JSON] for an MCP result object. Shape applies to
// structuredContent. A textual blob is decoded, masked and encoded again.
// Images, audio, binary blobs and the top-level requestState and nextCursor
// lose only Secrets.
func (m Masker) Result(dst, src []byte) ([]byte, error) {
	return m.document(dst, asString(src), new(Outline))
}

// An Outline is what the top level of an MCP result says of it.
type Outline struct {
	IsError bool
	// HasType says that there is a resultType, and NeedsInput that it is "input_required".
	HasType, NeedsInput bool
}

// OutlinedResult is [Masker.Result] that outlines src in the same pass.
func (m Masker) OutlinedResult(dst, src []byte) (masked []byte, o Outline, err error) {
	masked, err = m.document(dst, asString(src), &o)
	return masked, o, err
}

// note takes in a token of the result's top level.
func (o *Outline) note(r *reader) {
	switch field := r.stack[0]; {
	case r.token == tokenName && field.is("isError"):
		_, value, _ := strings.Cut(r.src[r.end:], ":")
		o.IsError = strings.HasPrefix(strings.TrimLeft(value, " \t\r\n"), "true")
	case field.is("resultType"):
		o.HasType, o.NeedsInput = true, r.token == tokenString && unquote(r.text()) == "input_required"
	}
}

// document masks an MCP result if outline is not nil, and otherwise any JSON.
func (m Masker) document(dst []byte, src string, outline *Outline) ([]byte, error) {
	result := outline != nil
	p := newPass(All&^m.Exempt, m.Secrets)
	defer p.release()
	p.quoted = true
	r := &p.reader
	r.reset(src)
	out, copied := dst, 0
	var ahead lookout
	for r.next() {
		s := r.text()
		p.spans = p.spans[:0]
		if result && len(r.stack) == 1 {
			outline.note(r)
		}
		switch {
		case r.token == tokenNumber:
			if p.findSecrets(s); len(p.spans) > 0 {
				out = append(append(out, src[copied:r.start]...), `"`+keyMask+`"`...)
				copied = r.end
			}
			continue
		case result && r.token == tokenString && r.mayBeProtocolField() && p.findInProtocolField(s):
		case r.plain:
			p.findSecrets(s)
			if quiet := ahead.quiet(src, r.start, r.end); quiet < len(s) {
				p.detect(s, quiet)
			}
		default:
			p.find(s)
		}
		if m.Shape != nil && r.token == tokenString {
			p.keepAddress(s, m.Shape, result)
		}
		if len(p.spans) > 0 {
			out = p.apply(append(out, src[copied:r.start]...), s, r.token == tokenName)
			copied = r.end
		}
	}
	if r.err != nil {
		return dst, r.err
	}
	return append(out, src[copied:]...), nil
}

// keepAddress switches to the mask that is itself an address if shape wants
// one in the string just read.
func (p *pass) keepAddress(s string, shape *Shape, result bool) {
	if p.kinds&Email == 0 || len(p.spans) == 0 && !strings.Contains(s, "@") {
		return
	}
	path := p.reader.stack
	if result {
		if len(path) == 0 || !path[0].is("structuredContent") {
			return
		}
		path = path[1:]
	}
	if !shape.wantsAddress(path) {
		return
	}
	if !strings.Contains(s, " ") {
		p.spans = append(p.spans[:0], span{end: len(s), with: addressMask})
	}
	for i := range p.spans {
		if p.spans[i].with == emailMask {
			p.spans[i].with = addressMask
		}
	}
}
