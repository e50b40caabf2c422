package scan

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxDepth is the deepest nesting of objects and arrays that is accepted.
const MaxDepth = 10000

var (
	// ErrMalformed is wrapped by the error for input that is not JSON.
	ErrMalformed = errors.New("malformed JSON")
	// ErrTooDeep is wrapped by the error for nesting past [MaxDepth].
	ErrTooDeep = errors.New("JSON nested too deeply")
)

type token uint8

const (
	tokenNone token = iota
	tokenName
	tokenString
	tokenNumber
)

// A step is one open object or array, and the place reached in it.
type step struct {
	name  string // the current member's name, still escaped
	plain bool   // the name has no \u escape
	index int    // the current element's index, or -1 in an object
	open  int    // where the object or array starts
	lead  int    // where the value of the nearest member starts
}

// is reports whether the current member has this name, however it is escaped.
func (s step) is(name string) bool {
	return s.name == name || !s.plain && len(s.name) <= len(name)*len(`\u0000`) && unquote(s.name) == name
}

// unquote decodes the inside of a JSON string.
func unquote(s string) string {
	var v view
	if v.unescape(s) {
		return v.text()
	}
	return s
}

// A reader validates JSON and stops at each name, string and number. It stands
// in for a general decoder because strings dense with \" are the hot case.
type reader struct {
	src    string
	pos    int
	stack  []step
	err    error
	prefix bool // anything may follow the value

	token      token
	start, end int  // the token, without its quotes
	plain      bool // the token is ASCII, with no \u escape at any level
}

func (r *reader) reset(src string) {
	clear(r.stack) // a pooled reader must not keep its last input alive
	*r = reader{src: src, stack: r.stack[:0]}
}

func (r *reader) text() string { return r.src[r.start:r.end] }

// lead returns the document up to the current value or, for an element, up to
// its array: either way it ends with the name that describes the value.
func (r *reader) lead() string {
	if len(r.stack) == 0 {
		return ""
	}
	return r.src[:r.stack[len(r.stack)-1].lead]
}

// next moves to the next token. At the end or on an error it returns false.
func (r *reader) next() bool {
	for ended := r.token > tokenName; ; {
		c := r.peek()
		if !ended {
			switch c {
			case '"':
				r.token = tokenString
				return r.readString()
			case '{', '[':
				if !r.open(c) {
					return false
				}
				if ended = r.peek() == c+2; !ended && c == '{' { // } and ] are { and [ plus two
					return r.readName()
				}
			case 't', 'f', 'n':
				if ended = r.skip("true") || r.skip("false") || r.skip("null"); !ended {
					return r.fail()
				}
			default:
				r.token = tokenNumber
				return r.readNumber() || r.fail()
			}
			continue
		}
		if len(r.stack) == 0 {
			return !r.prefix && r.pos < len(r.src) && r.fail()
		}
		switch top := &r.stack[len(r.stack)-1]; {
		case c == ',' && top.index < 0:
			r.pos++
			return r.readName()
		case c == ',':
			top.index++
			ended = false
		case c == r.src[top.open]+2:
			top.name, r.stack = "", r.stack[:len(r.stack)-1]
		default:
			return r.fail()
		}
		r.pos++
	}
}

func (r *reader) readName() bool {
	if r.peek() != '"' {
		return r.fail()
	}
	if !r.readString() {
		return false
	}
	if r.peek() != ':' {
		return r.fail()
	}
	r.pos++
	top := &r.stack[len(r.stack)-1]
	top.name, top.plain, top.lead, r.token = r.text(), r.plain, r.pos, tokenName
	return true
}

func (r *reader) fail() bool {
	r.err = fmt.Errorf("%w at byte %d", ErrMalformed, r.pos)
	return false
}

func (r *reader) peek() byte {
	for ; uint(r.pos) < uint(len(r.src)); r.pos++ {
		if c := r.src[r.pos]; c > ' ' || !isSpace(c) {
			return c
		}
	}
	return 0
}

func (r *reader) skip(prefix string) bool {
	if !strings.HasPrefix(r.src[r.pos:], prefix) {
		return false
	}
	r.pos += len(prefix)
	return true
}

func (r *reader) open(bracket byte) bool {
	if len(r.stack) == MaxDepth {
		r.err = fmt.Errorf("%w: the limit is %d levels", ErrTooDeep, MaxDepth)
		return false
	}
	s := step{open: r.pos, lead: len(r.lead())}
	if bracket == '{' {
		s.index = -1
	}
	r.stack = append(r.stack, s)
	r.pos++
	return true
}

func (r *reader) readNumber() bool {
	r.start = r.pos
	r.skip("-")
	ok := r.skip("0") || r.digits()
	if ok && r.skip(".") {
		ok = r.digits()
	}
	if ok && at(r.src, r.pos)|0x20 == 'e' {
		if r.pos++; !r.skip("+") {
			r.skip("-")
		}
		ok = r.digits()
	}
	r.end = r.pos
	return ok
}

func (r *reader) digits() bool {
	start := r.pos
	r.pos = skipDigits(r.src, start)
	return r.pos > start
}

func (r *reader) readString() bool {
	s, i := r.src, r.pos+1
	// Most strings have no escape. Subtracting from a byte that is too small
	// sets its top bit.
	for ; i >= 0 && i < len(s)-7; i += 8 {
		w := load8(s, i)
		quotes := (w ^ '"'*eachByte) - eachByte
		if others := ((w ^ '\\'*eachByte) - eachByte) | (w - ' '*eachByte) | w; (quotes|others)&topBits != 0 {
			if quotes &= topBits; others&topBits&(quotes^(quotes-1)) != 0 {
				break
			}
			i += firstByte(quotes)
			r.start, r.end, r.pos, r.plain = r.pos+1, i, i+1, true
			return true
		}
	}
	return r.readEscapedString(i)
}

// readEscapedString reads the rest of a string, from src[i:].
func (r *reader) readEscapedString(i int) bool {
	s, plain := r.src, true
	for {
		// Pass over ASCII in which backslashes and quotes come only as \".
		// Adding lowBits to an ASCII byte sets its top bit unless it is zero.
		carry := uint64(0x80)
		for ; i >= 0 && i < len(s)-7; i += 8 {
			w := load8(s, i)
			notSlash, notQuote, notControl := w^'\\'*eachByte+lowBits, w^'"'*eachByte+lowBits, w+(0x80-' ')*eachByte
			notEscaped := notSlash<<8 | carry
			if stops := (notEscaped ^ notQuote | ^notControl | w) & topBits; stops != 0 {
				n := firstByte(stops)
				i, carry = i+n, notEscaped>>(8*n&63)
				break
			}
			carry = notSlash >> 56
		}
		if carry&0x80 == 0 {
			i-- // back to the backslash
		}
		switch c := at(s, i); {
		case c == '"':
			r.start, r.end, r.pos, r.plain = r.pos+1, i, i+1, plain
			return true
		case c >= utf8.RuneSelf:
			for plain = false; at(s, i) >= utf8.RuneSelf; {
				i++
			}
		case c == '\\' && shortEscapes.has(at(s, i+1)):
			plain = plain && (s[i+1] != '\\' || at(s, i+2) != 'u')
			i += 2
		case c == '\\' && at(s, i+1) == 'u' && hexValue(s, i+2, 4) >= 0:
			i, plain = i+6, false
		case c == '\\' || c < ' ':
			r.pos = i
			return r.fail()
		default:
			i++
		}
	}
}

var shortEscapes = newCharset(`"\/bfnrt`)
