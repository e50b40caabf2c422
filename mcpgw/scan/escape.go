package scan

import (
	"math/bits"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Each level of JSON inside a string doubles the backslashes: a newline is \n,
// then \\n, then \\\\n, and a quote is \", then \\\". The functions here read
// those forms at any level without decoding them.

// backslashesBefore counts the backslashes that end s[:i].
func backslashesBefore(s string, i int) int {
	return i - len(strings.TrimRight(s[:i], `\`))
}

func skipBackslashes(s string, i int) int {
	for at(s, i) == '\\' {
		i++
	}
	return i
}

// hexValue reads n hexadecimal digits at s[i:], or returns -1.
func hexValue(s string, i, n int) (v rune) {
	for ; n > 0; i, n = i+1, n-1 {
		switch c := at(s, i); {
		case isDigit(c):
			v = v<<4 | rune(c-'0')
		case (c|0x20)-'a' < 6:
			v = v<<4 | rune((c|0x20)-'a'+10)
		default:
			return -1
		}
	}
	return v
}

// unicodeEscape reads the uXXXX at s[i:], with the other half of a surrogate
// pair if there is one. It returns -1 if there is no such escape.
func unicodeEscape(s string, i int) (r rune, end int) {
	if at(s, i) != 'u' {
		return -1, i
	}
	r = hexValue(s, i+1, 4)
	if utf16.IsSurrogate(r) {
		if j := skipBackslashes(s, i+5); j > i+5 && at(s, j) == 'u' {
			if pair := utf16.DecodeRune(r, hexValue(s, j+1, 4)); pair != utf8.RuneError {
				return pair, j + 5
			}
		}
	}
	return r, i + 5
}

// afterEscape moves i past the tail of an escape, so that the n of \n is not
// taken for the first letter of a word.
func afterEscape(s string, i int) int {
	if at(s, i-1) == '\\' {
		switch at(s, i) {
		case 'n', 'r', 't', 'b', 'f':
			return i + 1
		case 'u':
			if hexValue(s, i+1, 4) >= 0 {
				return i + 5
			}
		}
	}
	return i
}

// skipSpace moves i forward over white space, escaped or not.
func skipSpace(s string, i int) int {
	for {
		j := skipBackslashes(s, i)
		if c := at(s, j); j == i && !isSpace(c) || j > i && c != 'n' && c != 'r' && c != 't' {
			return i
		}
		i = j + 1
	}
}

// trimSpace drops white space, escaped or not, from the end of s.
func trimSpace(s string) string {
	for n := len(s); n > 0; n = len(s) {
		switch c := s[n-1]; {
		case isSpace(c):
			s = s[:n-1]
		case at(s, n-2) == '\\' && (c == 'n' || c == 'r' || c == 't'):
			s = strings.TrimRight(s[:n-1], `\`)
		default:
			return s
		}
	}
	return s
}

// wholeEscapes widens s[start:end] until it cuts no escape in two. Whatever a
// detector found, replacing the result leaves a JSON string valid.
func wholeEscapes(s string, start, end int) (int, int) {
	if u := openUnicodeEscape(s, start); u >= 0 {
		start = u
	}
	if n := backslashesBefore(s, start); n%2 == 1 || afterEscape(s, start) > start {
		start -= n
	}
	if end < len(s) && backslashesBefore(s, end)%2 == 1 {
		end++
	}
	if u := openUnicodeEscape(s, end); u >= 0 {
		end = u + 5
	}
	return start, end
}

// openUnicodeEscape returns the place of the u if s[i] is a digit of \uXXXX,
// or else -1.
func openUnicodeEscape(s string, i int) int {
	for u := i - 1; u > 0 && u >= i-4; u-- {
		if s[u] == 'u' && s[u-1] == '\\' && hexValue(s, u+1, 4) >= 0 {
			return u
		}
	}
	return -1
}

// endsName reports whether s starts with the quote and colon after a name.
func endsName(s string) bool {
	i := skipBackslashes(s, 0)
	return at(s, i) == '"' && at(s, skipSpace(s, i+1)) == ':'
}

var numberChars = newCharset("0123456789.eE+-")

// jsonNumber reports whether s[start:end] lies in what looks like a number of
// some JSON inside s, and returns that number. Its mask needs quotes.
func jsonNumber(s string, start, end int) (from, to int, ok bool) {
	const maxNumber = 400
	from = start
	for from > start-maxNumber && numberChars.has(at(s, from-1)) {
		from--
	}
	to = numberChars.skip(s[:min(len(s), end+maxNumber)], start)
	if next := at(s, skipSpace(s, to)); to < end || next != ',' && next != ']' && next != '}' {
		return 0, 0, false
	}
	lead := trimSpace(s[:from])
	switch at(lead, len(lead)-1) {
	case '[':
		ok = true
	case ':':
		ok = endsWithAny(trimSpace(lead[:len(lead)-1]), `"`, `\u0022`)
	case ',':
		lead = trimSpace(lead[:len(lead)-1])
		ok = isDigit(at(lead, len(lead)-1)) || endsWithAny(lead, `"`, "]", "}", "true", "false", "null")
	}
	return from, to, ok
}

func endsWithAny(s string, suffixes ...string) bool {
	for _, suffix := range suffixes {
		if strings.HasSuffix(s, suffix) {
			return true
		}
	}
	return false
}

// quoteDepth follows how many JSON strings are open along a text. It reads the
// text only as far as it is asked to, and only once.
type quoteDepth struct{ base, open, pos int }

// deepestQuote is a quote inside six strings.
const deepestQuote = `\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\"`

// at returns a quote escaped as it must be at s[i].
func (q *quoteDepth) at(s string, i int) string {
	for ; q.pos < i; q.pos++ {
		var level int
		switch {
		case s[q.pos] == '"':
			level = bits.TrailingZeros(^uint(backslashesBefore(s, q.pos)))
		case at(s, q.pos-1) == '\\' && strings.HasPrefix(s[q.pos:], "u0022"):
			level = bits.TrailingZeros(uint(backslashesBefore(s, q.pos))) + 1
		default:
			continue
		}
		if level -= q.base; level < q.open {
			q.open = max(level, 0)
		} else {
			q.open++
		}
	}
	return deepestQuote[len(deepestQuote)-1<<min(q.base+q.open, 6):]
}
