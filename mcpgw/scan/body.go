package scan

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"
)

// maxBodyDepth allows for a blob that holds a mail with an encoded part.
const maxBodyDepth = 3

// startsBody reports whether context says that the base64 at s[i] is a file or
// mail body. Other base64 is an id or a cursor, and must not change.
func (p *pass) startsBody(s string, i int, label string) bool {
	switch label {
	case "data", "content", "raw", "body", "blob", "bytes", "payload", "contentBytes", "content_bytes", "attachment":
		return true
	case "":
		lead := s[max(i-contextBytes, 0):i]
		return strings.HasSuffix(lead, ";base64,") ||
			len(lead)-len(trimSpace(lead)) >= 2 && strings.Contains(lead, "ncoding: base64")
	}
	return hasSuffixFold(label, "base64") || hasSuffixFold(label, "b64")
}

// A layout is how a base64 body was written.
type layout struct {
	end       int
	url       bool
	padded    bool
	width     int // characters in a line, or 0 if there is one line
	lineBreak string
}

// readBody collects the base64 that starts at s[i] in buf, in the standard
// alphabet and without padding.
func readBody(buf []byte, s string, i int) ([]byte, layout) {
	var l layout
	for line := 0; ; {
		end := base64Chars.skip(s, i)
		buf = append(buf, s[i:end]...)
		i = end
		if j := skipBackslashes(s, i); j > i && at(s, j) == '/' {
			i = j
			continue
		}
		l.end = i
		next := skipSpace(s, i)
		gap := s[i:next]
		if line == 0 && len(buf) >= 60 && len(buf)%4 == 0 && endsWithAny(gap, "\n", `\n`) && strings.Count(gap, "n")+strings.Count(gap, "\n") == 1 {
			l.width, l.lineBreak = len(buf), gap
		}
		if l.width == 0 || gap != l.lineBreak || len(buf)-line != l.width || !continuesBody(s[next:]) {
			break
		}
		i, line = next, len(buf)
	}
	l.end = paddingEnd(s, l.end)
	l.padded = at(s, l.end-1) == '=' || len(buf)%4 == 0
	for i, c := range buf {
		if c == '-' || c == '_' {
			buf[i], l.url = '/', true
			if c == '-' {
				buf[i] = '+'
			}
		}
	}
	return buf, l
}

// continuesBody tells another line of base64 from a MIME boundary.
func continuesBody(line string) bool {
	return base64Chars.has(at(line, 0)) && !strings.HasPrefix(line, "--") || at(line, skipBackslashes(line, 0)) == '/'
}

// decodeBody decodes the base64 at s[i:] into buf. The text is empty if it
// does not decode.
func decodeBody(buf []byte, s string, i int) (grown []byte, text string, l layout) {
	buf, l = readBody(buf[:0], s, i)
	size := len(buf)
	buf, err := base64.RawStdEncoding.AppendDecode(buf, buf)
	if err != nil {
		return buf, "", l
	}
	return buf, asString(buf[size:]), l
}

func paddingEnd(s string, i int) int {
	for limit := i + 2; i < limit && at(s, i) == '='; {
		i++
	}
	return i
}

func (l layout) encode(data []byte) string {
	encoding := base64.StdEncoding
	if l.url {
		encoding = base64.URLEncoding
	}
	text := encoding.EncodeToString(data)
	if !l.padded {
		text = strings.TrimRight(text, "=")
	}
	// A line break longer than a line is not worth repeating.
	if l.width == 0 || len(l.lineBreak) > l.width {
		return text
	}
	var out strings.Builder
	for ; len(text) > l.width; text = text[l.width:] {
		out.WriteString(text[:l.width])
		out.WriteString(l.lineBreak)
	}
	out.WriteString(text)
	return out.String()
}

// body decodes the base64 at s[start:] and masks kinds and secrets in it. Unless
// force is set, it leaves alone what does not decode to text. It returns the
// body's end and whether it was changed.
func (p *pass) body(s string, start int, kinds Kind, force bool) (end int, masked bool) {
	buf, text, l := decodeBody(p.decoded, s, start)
	p.decoded = buf
	if text == "" || p.depth == maxBodyDepth || !force && !isText(text) {
		return l.end, false
	}
	inner := newPass(kinds, p.secrets.list)
	defer inner.release()
	inner.depth = p.depth + 1
	if inner.find(text); len(inner.spans) == 0 {
		return l.end, false
	}
	encoded := l.encode(inner.apply(nil, text, false))
	// The new body overrides the spans inside it, so it must hold no secret itself.
	inner.spans = inner.spans[:0]
	if inner.findSecrets(encoded); len(inner.spans) > 0 {
		encoded = keyMask
	}
	p.spans = append(p.spans, span{start: start, end: l.end, with: encoded, body: true})
	return l.end, true
}

// isText judges by the start of s, and allows a few bytes of a legacy encoding.
func isText(s string) bool {
	s = s[:min(len(s), 512)]
	invalid := 0
	for _, r := range s {
		if r < ' ' && !isSpace(byte(r)) && r != '\f' && r != 0x1b {
			return false
		}
		if r == utf8.RuneError {
			invalid++
		}
	}
	return invalid*8 <= len(s)
}
