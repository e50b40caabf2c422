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
	tokenName token = iota
	tokenString
	tokenNumber
)

// A step is one open object or array, and the place reached in it.
type step struct {
	name  string // the current member's name, still escaped
	index int    // the current element's index, or -1 in an object
	open  int    // where the object or array starts
	lead  int    // where the value of the nearest member starts
}

// is reports whether the current member has this name, however it is escaped.
func (s step) is(name string) bool {
	return s.name == name || len(s.name) > len(name) && len(s.name) <= len(name)*len(`\u0000`) && unquote(s.name) == name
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
	want   expectation
	err    error
	prefix bool // anything may follow the value

	token      token
	start, end int  // the token, without its quotes
	plain      bool // the token is ASCII, with no \u escape at any level
}

type expectation uint8

const (
	wantValue expectation = iota
	wantName
	wantColon
	wantComma
)

func (r *reader) reset(src string) {
	if r.src != "" {
		clear(r.stack[:min(cap(r.stack), len(r.src))]) // let go of the last input
	}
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
	for {
		c := r.peek()
		switch r.want {
		case wantName:
			if c != '"' || !r.readString() {
				return r.fail()
			}
			r.stack[len(r.stack)-1].name = r.text()
			r.token, r.want = tokenName, wantColon
			return true
		case wantColon:
			if c != ':' {
				return r.fail()
			}
			r.pos++
			r.stack[len(r.stack)-1].lead, r.want = r.pos, wantValue
		case wantComma:
			if len(r.stack) == 0 {
				return !r.prefix && r.pos < len(r.src) && r.fail()
			}
			switch top := &r.stack[len(r.stack)-1]; {
			case c == ',' && top.index < 0:
				r.want = wantName
			case c == ',':
				top.index++
				r.want = wantValue
			case c == r.src[top.open]+2: // } and ] are { and [ plus two
				r.stack = r.stack[:len(r.stack)-1]
			default:
				return r.fail()
			}
			r.pos++
		case wantValue:
			r.want = wantComma
			switch c {
			case '"':
				r.token = tokenString
				return r.readString() || r.fail()
			case '{', '[':
				if !r.open(c) {
					return false
				}
			case 't', 'f', 'n':
				if !r.skip("true") && !r.skip("false") && !r.skip("null") {
					return r.fail()
				}
			default:
				r.token = tokenNumber
				return r.readNumber() || r.fail()
			}
		}
	}
}

func (r *reader) fail() bool {
	r.err = fmt.Errorf("%w at byte %d", ErrMalformed, r.pos)
	return false
}

func (r *reader) peek() byte {
	for ; r.pos < len(r.src); r.pos++ {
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
	s, want := step{open: r.pos, lead: len(r.lead())}, wantValue
	if bracket == '{' {
		s.index, want = -1, wantName
	}
	r.stack = append(r.stack, s)
	if r.pos++; r.peek() != bracket+2 {
		r.want = want
	}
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
	s, i, plain := r.src, r.pos+1, true
	for {
		// Pass over ASCII in which backslashes and quotes come only as \".
		var carry uint64
		for ; i+8 <= len(s); i += 8 {
			w := load8(s, i)
			slashes := bytesEqual(w, '\\')
			if stops := (slashes<<8 | carry) ^ bytesEqual(w, '"') | bytesBelow(w, ' ') | w&topBits; stops != 0 {
				n := firstByte(stops)
				i, carry = i+n, (slashes<<8|carry)>>(8*n)&0x80
				break
			}
			carry = slashes >> 56
		}
		if carry != 0 {
			i--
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
			return false
		default:
			i++
		}
	}
}

var shortEscapes = newCharset(`"\/bfnrt`)
