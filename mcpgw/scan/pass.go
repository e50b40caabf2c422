package scan

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A span is a stretch of text and what replaces it.
type span struct {
	start, end int
	with       string
	body       bool // with is re-encoded base64, masked throughout
}

// A pass is the state of one call to a Masker. The detectors read strings as
// they are on the wire, escapes included, and add spans; apply then writes the
// masked copy. JSON inside a string therefore needs no parsing at any level.
type pass struct {
	kinds   Kind
	secrets secretSet
	spans   []span
	quoted  bool // the text is the inside of a JSON string
	depth   int  // how many base64 bodies enclose the text
	names   int  // how many member names have been masked
	media   media

	reader, sibling reader
	folded          view
	decoded         []byte
	window          [contextBytes]byte
}

var passes = sync.Pool{New: func() any { return new(pass) }}

func newPass(kinds Kind, secrets []string) *pass {
	p := passes.Get().(*pass)
	p.kinds, p.quoted, p.depth, p.names, p.media = kinds, false, 0, 0, media{}
	p.secrets.reset(secrets)
	return p
}

func (p *pass) release() {
	p.spans = p.spans[:0]
	p.secrets.reset(nil)
	p.reader.reset("")
	p.sibling.reset("")
	passes.Put(p)
}

func (p *pass) add(start, end int, with string) {
	p.spans = append(p.spans, span{start: start, end: end, with: with})
}

// find adds the spans to mask in s.
func (p *pass) find(s string) {
	p.findSecrets(s)
	if !p.folded.fold(s) {
		p.detect(s, 0)
		return
	}
	first := len(p.spans)
	p.detect(p.folded.text(), 0)
	p.folded.locate(p.spans[first:])
}

// apply appends s to dst with the spans replaced. Spans that overlap become
// one mask. If name is set, s is a member name.
func (p *pass) apply(dst []byte, s string, name bool) []byte {
	slices.SortFunc(p.spans, func(a, b span) int {
		if a.start != b.start {
			return a.start - b.start
		}
		return cmp.Or(b.end-a.end, strings.Compare(b.with, a.with))
	})
	var quotes quoteDepth
	if p.quoted {
		quotes.base = 1
	}
	done := 0
	for i := 0; i < len(p.spans); {
		sp := p.spans[i]
		for i++; i < len(p.spans) && p.spans[i].start < sp.end; i++ {
			if end := p.spans[i].end; end > sp.end {
				if sp.end = end; sp.body {
					sp.with = keyMask
				}
			}
		}
		if sp.end <= done {
			continue
		}
		rest := s[done:]
		start, end := wholeEscapes(rest, max(sp.start-done, 0), sp.end-done)
		start, end, quote := done+start, done+end, ""
		if from, to, ok := jsonNumber(s, start, end); ok && from >= done {
			start, end, quote = from, to, quotes.at(s, from)
		}
		dst = append(append(dst, s[done:start]...), quote...)
		dst = append(append(dst, sp.with...), quote...)
		done = end
		// Two masked names in one object must not become the same name.
		if name || endsName(s[end:]) {
			if p.names++; p.names > 1 {
				dst = strconv.AppendInt(append(dst, '#'), int64(p.names), 10)
			}
		}
	}
	return append(dst, s[done:]...)
}
