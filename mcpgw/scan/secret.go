package scan

import (
	"encoding/base64"
	"strings"
)

const (
	// maxEncodings is how many layers of escaping are removed in search of a secret.
	maxEncodings = 12
	// minEncodedSecret keeps a tiny secret from matching base64 by chance.
	minEncodedSecret = 6
)

var encodingChars = newCharset(alphanumerics + "%\\\r\n")

// A secretSet finds exact credentials. However one is encoded, it is a run of
// its own characters and those of the encodings, and no shorter than itself.
// Only such runs are searched, and few texts have many.
type secretSet struct {
	list     []string
	shortest int // 0 if there is nothing to find
	chars    charset
	forms    []string   // each spelling to search for, made on first need
	grams    [64]uint64 // a Bloom filter of every four bytes in the forms
	buf      []byte     // holds the forms
	layers   [maxEncodings]view
}

func (set *secretSet) reset(secrets []string) {
	clear(set.buf)
	clear(set.forms)
	set.list, set.shortest, set.forms, set.buf = secrets, 0, set.forms[:0], set.buf[:0]
	for _, secret := range secrets {
		if secret == "" {
			continue
		}
		if set.shortest == 0 {
			set.shortest, set.chars = len(secret), encodingChars
		}
		set.shortest = min(set.shortest, len(secret))
		for i := range len(secret) {
			c := secret[i]
			set.chars[c] = 1
			// Only these bytes give base64 its punctuation, or turn into a plus.
			if c == '>' || c == '?' || c >= '~' || c == ' ' {
				set.chars['+'], set.chars['/'], set.chars['-'], set.chars['_'] = 1, 1, 1, 1
			}
		}
	}
}

func (set *secretSet) makeForms() {
	for _, secret := range set.list {
		if secret == "" {
			continue
		}
		set.forms = append(set.forms, secret)
		set.addVariant(secret, " ", "+") // as in a form or a query
		for shift := 0; shift < 3 && len(secret) >= minEncodedSecret; shift++ {
			start := len(set.buf)
			set.buf = append(append(set.buf, "\x00\x00"[:shift]...), secret...)
			end := len(set.buf)
			set.buf = base64.RawStdEncoding.AppendEncode(set.buf, set.buf[start:end])
			// Keep the characters that the secret's bits alone decide.
			form := asString(set.buf[end:])[(shift*8+5)/6 : (end-start)*8/6]
			set.forms = append(set.forms, form)
			set.addVariant(form, "+/", "-_")
		}
	}
	clear(set.grams[:])
	for _, form := range set.forms {
		for i := 0; i+4 <= len(form); i++ {
			h := gramHash(form[i : i+4])
			set.grams[h/64] |= 1 << (h % 64)
		}
	}
}

func gramHash(s string) uint32 {
	return (uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24) * 0x9e3779b1 >> 20
}

// mayHold samples s so closely that any form in it would cover a sample.
func (set *secretSet) mayHold(s string) bool {
	if set.shortest < 4 {
		return true
	}
	for i := set.shortest - 4; i+4 <= len(s); i += set.shortest - 3 {
		if h := gramHash(s[i : i+4]); set.grams[h/64]>>(h%64)&1 != 0 {
			return true
		}
	}
	return false
}

// addVariant adds form with each byte of from changed to its partner in to.
func (set *secretSet) addVariant(form, from, to string) {
	if !strings.ContainsAny(form, from) {
		return
	}
	start := len(set.buf)
	for _, c := range []byte(form) {
		if k := strings.IndexByte(from, c); k >= 0 {
			c = to[k]
		}
		set.buf = append(set.buf, c)
	}
	set.forms = append(set.forms, asString(set.buf[start:]))
}

func (p *pass) findSecrets(s string) {
	if n := p.secrets.shortest; n > 0 && len(s) >= n {
		p.findSecretRuns(s)
	}
}

func (p *pass) findSecretRuns(s string) {
	set := &p.secrets
	for start, end := set.chars.nextRun(s, 0, set.shortest); end > 0; start, end = set.chars.nextRun(s, end, set.shortest) {
		if len(set.forms) == 0 {
			set.makeForms()
		}
		first := len(p.spans)
		p.findForms(s[start:end], 0)
		for i := first; i < len(p.spans); i++ {
			p.spans[i].start += start
			p.spans[i].end += start
		}
	}
}

func (p *pass) findAll(s, form string) {
	for i := 0; ; {
		n := strings.Index(s[i:], form)
		if n < 0 {
			return
		}
		i += n + len(form)
		p.add(i-len(form), i, keyMask)
	}
}

// findForms searches s, then s with one more layer of encoding removed.
func (p *pass) findForms(s string, layer int) {
	if len(s) < p.secrets.shortest {
		return
	}
	if p.secrets.mayHold(s) {
		for _, form := range p.secrets.forms {
			p.findAll(s, form)
		}
	}
	if layer == maxEncodings {
		return
	}
	if v := &p.secrets.layers[layer]; v.unescape(s) || v.unpercent(s) || v.unwrap(s) {
		first := len(p.spans)
		p.findForms(v.text(), layer+1)
		v.locate(p.spans[first:])
	}
}
