package scan

import (
	"math/bits"
	"strings"
	"unsafe"
)

// A charset is a set of bytes: 1 for a member, else 0.
type charset [256]uint8

func newCharset(members string) (set charset) {
	for i := range len(members) {
		set[members[i]] = 1
	}
	return set
}

const alphanumerics = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

var (
	alnumChars  = newCharset(alphanumerics)
	tokenChars  = newCharset(alphanumerics + "-_")
	base64Chars = newCharset(alphanumerics + "-_+/")
)

func (set *charset) has(c byte) bool { return set[c] != 0 }

// hasAll tests the first eight bytes of s.
func (set *charset) hasAll(s string) bool {
	s = s[:8]
	return set[s[0]]&set[s[1]]&set[s[2]]&set[s[3]]&set[s[4]]&set[s[5]]&set[s[6]]&set[s[7]] != 0
}

// skip returns the end of the run of members that starts at i.
func (set *charset) skip(s string, i int) int {
	for i+8 <= len(s) && set.hasAll(s[i:]) {
		i += 8
	}
	for i < len(s) && set[s[i]] != 0 {
		i++
	}
	return i
}

// nextRun finds the first run of at least n members in s[from:], or returns an
// empty one. It tests each window from its far end, so it skips most bytes.
func (set *charset) nextRun(s string, from, n int) (start, end int) {
	for from+n <= len(s) {
		i := from + n
		for i-8 >= from && set.hasAll(s[i-8:i]) {
			i -= 8
		}
		if i-8 >= from && n >= 16 { // close enough, and spares a mispredicted loop
			from = i - 7
			continue
		}
		for i > from && set[s[i-1]] != 0 {
			i--
		}
		if i == from {
			return from, set.skip(s, from+n)
		}
		from = i
	}
	return 0, 0
}

func isDigit(c byte) bool  { return c-'0' < 10 }
func isUpper(c byte) bool  { return c-'A' < 26 }
func isLower(c byte) bool  { return c-'a' < 26 }
func isLetter(c byte) bool { return isLower(c | 0x20) }
func isAlnum(c byte) bool  { return alnumChars[c] != 0 }
func isSpace(c byte) bool  { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// at is s[i], or 0 outside s.
func at(s string, i int) byte {
	if uint(i) < uint(len(s)) {
		return s[i]
	}
	return 0
}

func hasSuffixFold(s, suffix string) bool {
	return len(s) >= len(suffix) && strings.EqualFold(s[len(s)-len(suffix):], suffix)
}

// asString views b as a string, which must not be used after b changes.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// The hot loops test eight bytes at once. A test sets the top bit of
// the bytes that pass it.
const (
	eachByte = 0x0101010101010101
	topBits  = 0x80 * eachByte
	lowBits  = 0x7f * eachByte
)

func load8(s string, i int) uint64 {
	s = s[i : i+8]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

func digitBytes(w uint64) uint64 {
	w ^= '0' * eachByte
	return ^(w&lowBits + (0x80-10)*eachByte | w) & topBits
}

func firstByte(hits uint64) int { return bits.TrailingZeros64(hits) / 8 }
