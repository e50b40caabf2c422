package upstream

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"
)

const (
	minRead = 4 << 10
	// framing is the room that a line has beyond a message's limit.
	framing = 1 << 10
)

// scanner splits a stream into lines or server-sent events, inside one buffer.
// What it returns is valid until the next call.
type scanner struct {
	r     io.Reader
	limit int
	buf   []byte
	err   error // what r last returned

	pos, searched int  // buf[pos:] is unread, and buf[pos:searched] has no line end
	lo, hi        int  // buf[lo:hi] is the data of the event being read
	afterCR       bool // a line feed at pos would belong to the last line

	lastID string        // of the last complete event that had one
	retry  time.Duration // the server's delay before reconnecting
}

// line returns the next line, which ends with CR, LF, both, or the stream.
func (s *scanner) line() (start, end int, err error) {
	for {
		if s.afterCR && s.pos < len(s.buf) {
			if s.afterCR = false; s.buf[s.pos] == '\n' {
				s.pos++
				s.searched = s.pos
			}
		}
		start, end = s.pos, s.searched+lineEnd(s.buf[s.searched:])
		s.searched = end
		switch {
		case s.hi-s.lo+end-start-framing > s.limit:
			return 0, 0, tooLarge(s.limit)
		case end < len(s.buf):
			s.afterCR = s.buf[end] == '\r'
			s.pos, s.searched = end+1, end+1
			return start, end, nil
		case errors.Is(s.err, io.EOF) && start < end:
			s.pos = end
			return start, end, nil
		case s.err != nil:
			return 0, 0, s.err
		}
		s.fill()
	}
}

// lineEnd returns the index of the first CR or LF, or len(b). It searches by
// windows, so that a stream with only one of the two is still read in linear time.
func lineEnd(b []byte) int {
	const window = 2 << 10
	for at := 0; at < len(b); at += window {
		w := b[at:min(at+window, len(b))]
		lf := bytes.IndexByte(w, '\n')
		if lf >= 0 {
			w = w[:lf]
		}
		if cr := bytes.IndexByte(w, '\r'); cr >= 0 {
			return at + cr
		}
		if lf >= 0 {
			return at + lf
		}
	}
	return len(b)
}

// fill reads more. A full buffer first drops what has been consumed, and grows
// if that frees too little.
func (s *scanner) fill() {
	if len(s.buf) == cap(s.buf) || s.pos == len(s.buf) && s.lo == s.hi {
		held := copy(s.buf, s.buf[s.lo:s.hi])
		unread := copy(s.buf[held:], s.buf[s.pos:])
		s.lo, s.hi, s.pos, s.searched = 0, held, held, held+unread
		s.buf = slices.Grow(s.buf[:held+unread], max(minRead, (held+unread)/2))
	}
	n, err := s.r.Read(s.buf[len(s.buf):cap(s.buf)])
	s.buf, s.err = s.buf[:len(s.buf)+n], err
}

// shrink lets go of the room that one large message took in a long-lived stream.
func (s *scanner) shrink() {
	if cap(s.buf) > 1<<20 && s.pos == len(s.buf) {
		s.buf, s.pos, s.searched = nil, 0, 0
	}
}

// event returns the next server-sent event that has data. Unlike a browser it
// accepts a last event with no blank line after it: the JSON shows if it is whole.
func (s *scanner) event() (kind string, data []byte, err error) {
	s.lo, s.hi = 0, 0
	id := s.lastID
	for {
		start, end, err := s.line()
		if err != nil && (!errors.Is(err, io.EOF) || s.lo == s.hi) {
			return "", nil, err
		}
		if start == end {
			if err == nil {
				s.lastID = id
			}
			if s.hi-s.lo > s.limit {
				return "", nil, tooLarge(s.limit)
			}
			if s.lo < s.hi {
				return kind, s.buf[s.lo:s.hi], nil
			}
			kind = ""
			continue
		}
		field, value, _ := bytes.Cut(s.buf[start:end], []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(bytes.TrimPrefix(field, []byte("\ufeff"))) {
		case "data":
			if s.lo == s.hi {
				s.lo, s.hi = end-len(value), end
			} else {
				s.buf[s.hi] = '\n'
				s.hi += 1 + copy(s.buf[s.hi+1:], value)
			}
		case "event":
			if kind = ""; string(value) != "message" {
				kind = string(value)
			}
		case "id":
			id = string(value)
		case "retry":
			if ms, err := strconv.ParseUint(string(value), 10, 31); err == nil {
				s.retry = time.Duration(ms) * time.Millisecond
			}
		}
	}
}

// readAll reads a whole body of the given length (-1 if unknown) into dst.
func readAll(r io.Reader, length int64, dst []byte, limit int) ([]byte, error) {
	if length > int64(limit) {
		return nil, tooLarge(limit)
	}
	dst = slices.Grow(dst[:0], int(length)+1)
	for {
		if len(dst) == cap(dst) {
			dst = slices.Grow(dst, max(minRead, len(dst)/2))
		}
		n, err := r.Read(dst[len(dst):cap(dst)])
		switch dst = dst[:len(dst)+n]; {
		case len(dst) > limit:
			return nil, tooLarge(limit)
		case err == io.EOF:
			return dst, nil
		case err != nil:
			return nil, err
		}
	}
}
