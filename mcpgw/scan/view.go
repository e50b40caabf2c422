package scan

import (
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A view is a rewritten copy of a text that remembers where each byte came
// from, so that what is found in the copy can be masked in the original.
type view struct {
	buf   []byte
	edits []edit
	done  int // how much of the original has been copied
}

// An edit says that buf[start:end] stands for original[from:to].
type edit struct{ start, end, from, to int }

func (v *view) reset()       { v.buf, v.edits, v.done = v.buf[:0], v.edits[:0], 0 }
func (v *view) text() string { return asString(v.buf) }

// replace puts r in place of s[from:to], or nothing if r is negative.
func (v *view) replace(s string, from, to int, r rune) {
	v.buf = append(v.buf, s[v.done:from]...)
	start := len(v.buf)
	if r >= 0 {
		v.buf = utf8.AppendRune(v.buf, r)
	}
	v.edits = append(v.edits, edit{start, len(v.buf), from, to})
	v.done = to
}

// finish copies the rest of s and reports whether the view differs from s.
func (v *view) finish(s string) bool {
	if len(v.edits) == 0 {
		return false
	}
	v.buf = append(v.buf, s[v.done:]...)
	return true
}

// locate turns spans of the view into spans of the original.
func (v *view) locate(spans []span) {
	for i := range spans {
		spans[i].start, _ = v.origin(spans[i].start)
		_, spans[i].end = v.origin(spans[i].end - 1)
	}
}

// origin returns the part of the original that became buf[i].
func (v *view) origin(i int) (from, to int) {
	n := sort.Search(len(v.edits), func(n int) bool { return v.edits[n].start > i })
	if n > 0 {
		e := v.edits[n-1]
		if i < e.end {
			return e.from, e.to
		}
		i += e.to - e.end
	}
	return i, i + 1
}

// fold decodes \u escapes of any level and turns typographic spaces, dashes
// and digits into ASCII. It reports whether anything changed.
func (v *view) fold(s string) bool {
	v.reset()
	for i := 0; i < len(s); {
		if i+9 <= len(s) {
			w := load8(s, i)
			differs := (w ^ '\\'*eachByte) | (load8(s, i+1) ^ 'u'*eachByte)
			hits := (w | (differs-eachByte)&^differs) & topBits
			if hits == 0 {
				i += 8
				continue
			}
			i += firstByte(hits)
		}
		if s[i] >= utf8.RuneSelf {
			r, size := utf8.DecodeRuneInString(s[i:])
			if folded := foldRune(r); folded != r {
				v.replace(s, i, i+size, folded)
			}
			i += size
			continue
		}
		if i++; s[i-1] != '\\' {
			continue
		}
		if r, end := unicodeEscape(s, i); r >= 0 {
			// Of n backslashes, the largest power of two that divides n
			// belongs to the escape. The rest are escaped backslashes.
			n := backslashesBefore(s, i)
			v.replace(s, i-n&-n, end, foldRune(r))
			i = end
		}
	}
	return v.finish(s)
}

// foldRune returns the ASCII that r stands for, -1 if r is invisible, or r.
func foldRune(r rune) rune {
	switch {
	case r == 0xa0, r >= 0x2000 && r <= 0x200a, r == 0x202f, r == 0x3000:
		return ' '
	case r >= 0x2010 && r <= 0x2013, r == 0x2212:
		return '-'
	case r == 0xad, r >= 0x200b && r <= 0x200f, r >= 0x202a && r <= 0x202e, r >= 0x2060 && r <= 0x2069, r == 0xfeff:
		return -1
	case r >= 0xff01 && r <= 0xff5e:
		if c := r - 0xff01 + '!'; isAlnum(byte(c)) || strings.ContainsRune("@.+-_():", c) {
			return c
		}
	case r >= 0x660 && r <= 0x6f9 && unicode.IsDigit(r): // Arabic and Persian
		return '0' + r&0xf
	}
	return r
}

// unescape removes one level of JSON escapes.
func (v *view) unescape(s string) bool {
	v.reset()
	for i := index(s, 0, '\\'); i >= 0; i = index(s, i, '\\') {
		r, end := unicodeEscape(s, i+1)
		if k := strings.IndexByte(`"\/bfnrt`, at(s, i+1)); k >= 0 {
			r, end = rune("\"\\/\b\f\n\r\t"[k]), i+2
		}
		if r < 0 {
			i++
			continue
		}
		v.replace(s, i, end, r)
		i = end
	}
	return v.finish(s)
}

// unpercent removes one level of percent-encoding.
func (v *view) unpercent(s string) bool {
	v.reset()
	for i := index(s, 0, '%'); i >= 0; i = index(s, i+1, '%') {
		if c := hexValue(s, i+1, 2); c >= 0 {
			v.replace(s, i, i+3, 0)
			v.buf[len(v.buf)-1] = byte(c) // a byte of UTF-8, not a rune
		}
	}
	return v.finish(s)
}

// unwrap removes line breaks.
func (v *view) unwrap(s string) bool {
	v.reset()
	if strings.Contains(s, "\n") {
		for i := range len(s) {
			if s[i] == '\n' || s[i] == '\r' {
				v.replace(s, i, i+1, -1)
			}
		}
	}
	return v.finish(s)
}

// index returns the place of the first c in s at or after from, or -1.
func index(s string, from int, c byte) int {
	if i := strings.IndexByte(s[from:], c); i >= 0 {
		return from + i
	}
	return -1
}
