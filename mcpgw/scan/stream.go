package scan

import (
	"errors"
	"io"
)

const (
	streamChunk = 32 << 10
	// maxExpansion is how many times its own length an escaped secret is followed across reads.
	maxExpansion = 16
	// minWrappedLine is the shortest line at which base64 is commonly wrapped.
	minWrappedLine = 60
)

// WithoutSecret returns r with one credential removed as [Masker.Secrets] are, and nothing else
// changed. It uses constant memory. It holds back only a last word that might go on to be the
// secret, so events and lines pass as they arrive.
func WithoutSecret(r io.Reader, secret string) io.Reader {
	s := &secretStream{r: r, masker: Masker{Exempt: All, Secrets: []string{secret}}, limit: maxExpansion * len(secret), chunk: make([]byte, streamChunk)}
	var set secretSet
	set.reset(s.masker.Secrets)
	s.chars = set.chars
	return s
}

type secretStream struct {
	r      io.Reader
	masker Masker
	chars  charset
	limit  int

	chunk       []byte
	ready, held string
	err         error
}

func (s *secretStream) Read(p []byte) (int, error) {
	for s.ready == "" && s.err == nil {
		var n int
		n, s.err = s.r.Read(s.chunk)
		text := s.masker.Text(s.held + string(s.chunk[:n]))
		cut := len(text)
		// After a failure, what is held could be most of the secret.
		if !errors.Is(s.err, io.EOF) {
			cut = s.undecided(text)
		}
		s.ready, s.held = text[:cut], text[cut:]
	}
	if s.ready == "" {
		return 0, s.err
	}
	n := copy(p, s.ready)
	s.ready = s.ready[n:]
	return n, nil
}

// undecided returns where the end of text starts that more input could turn into the secret.
func (s *secretStream) undecided(text string) int {
	start := len(text)
	for start > max(0, len(text)-s.limit) && s.chars[text[start-1]] != 0 {
		if text[start-1] == '\n' && !endsWrappedLine(text[:start-1]) {
			break
		}
		start--
	}
	return start
}

func endsWrappedLine(text string) bool {
	if n := len(text); n > 0 && text[n-1] == '\r' {
		text = text[:n-1]
	}
	for i := len(text) - minWrappedLine; i < len(text); i++ {
		if i < 0 || base64Chars[text[i]] == 0 {
			return false
		}
	}
	return true
}
