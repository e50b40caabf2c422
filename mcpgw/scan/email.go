package scan

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	localChars  = newCharset(alphanumerics + "._%+-'")
	domainChars = newCharset(alphanumerics + "-")
	// userinfoChars may come between a URL's :// and its @.
	userinfoChars = newCharset(alphanumerics + "._%+-~!$&*=:^")
)

// findEmail masks the address, if any, around the @ or %40 at s[sign]. An
// encoded address starts no earlier than floor, and it returns the next floor.
func (p *pass) findEmail(s string, floor, sign int) int {
	switch {
	case strings.HasPrefix(s[sign:], "%40"):
		p.encodedEmail(s, floor, sign)
		return sign + len("%40")
	case s[sign] == '@' && !p.urlPassword(s, sign):
		p.address(s, localStart(s, 0, sign), sign, sign+1)
	}
	return floor
}

// encodedEmail handles an address in a URL, where other escapes end it.
func (p *pass) encodedEmail(s string, floor, sign int) {
	start := localStart(s, floor, sign)
	for i := start; i+3 <= sign; i++ {
		if s[i] == '%' {
			if c := hexValue(s, i+1, 2); c >= 0 && c < utf8.RuneSelf && !localChars.has(byte(c)) {
				start = i + 3
			}
		}
	}
	p.address(s, start, sign, sign+len("%40"))
}

func (p *pass) address(s string, start, sign, domain int) {
	if p.kinds&Email == 0 || start >= sign {
		return
	}
	end := domainEnd(s, domain)
	if end == domain || s[start:end] == addressMask || p.isIdentifier(s, start, sign, end) {
		return
	}
	p.add(start, end, emailMask)
}

// localStart returns where the local part that ends at sign starts.
func localStart(s string, floor, sign int) int {
	i := sign
	for i > floor {
		if localChars.has(s[i-1]) {
			i--
			continue
		}
		r, size := utf8.DecodeLastRuneInString(s[floor:i])
		if !isAddressLetter(r, i == sign || s[i] >= utf8.RuneSelf) {
			break
		}
		i -= size
	}
	// In \t@example.com the t is an escape, not a name.
	i = afterEscape(s, i)
	for i < sign && (s[i] == '.' || s[i] == '\'' || s[i] == '-') {
		i++
	}
	return i
}

// isAddressLetter reports whether a non-ASCII r continues an address. Scripts
// that put no space between words count only where anyScript says so.
func isAddressLetter(r rune, anyScript bool) bool {
	return r >= utf8.RuneSelf && (r < 0x2000 || anyScript) && (unicode.IsLetter(r) || unicode.IsMark(r))
}

// domainEnd returns the end of the longest dotted name at s[i:] whose last
// label could be a top-level domain, or i if there is none.
func domainEnd(s string, i int) int {
	end := i
	for labels := 1; ; labels++ {
		label := i
		for {
			i = domainChars.skip(s, i)
			r, size := utf8.DecodeRuneInString(s[i:])
			if !isAddressLetter(r, i == label || s[i-1] >= utf8.RuneSelf) {
				break
			}
			i += size
		}
		letters := label
		for letters < i && (isLetter(s[letters]) || s[letters] >= utf8.RuneSelf) {
			letters++
		}
		if strings.HasPrefix(s[label:i], "xn--") {
			letters = i
		}
		if labels > 1 && letters-label >= 2 {
			end = letters
		}
		if i == label || at(s, i) != '.' {
			return end
		}
		i++
	}
}

// isIdentifier recognizes things that look like an address but reach no person.
func (p *pass) isIdentifier(s string, start, sign, end int) bool {
	domain := s[sign+1 : end]
	switch domain[strings.LastIndexByte(domain, '.')+1:] {
	case "png", "jpg", "jpeg", "gif", "svg", "webp", "avif", "js", "css", "json", "tgz", "service":
		return true // logo@2x.png, getty@tty1.service
	}
	if s[start:sign] == "git" && (at(s, end) == ':' || at(s, end) == '/') ||
		isVersion(domain) || strings.HasSuffix(domain, ".calendar.google.com") {
		return true
	}
	if at(s, start-1) == '<' {
		return p.followsMessageHeader(s, start-1)
	}
	return hasSuffixFold(p.label(s, start), "icaluid")
}

// isVersion recognizes what follows the @ of pkg@1.2.3-rc.final or v2.0.beta.
func isVersion(domain string) bool {
	domain = strings.TrimPrefix(domain, "v")
	i := skipDigits(domain, 0)
	return i > 0 && at(domain, i) == '.' && isDigit(at(domain, i+1)) && !isLetter(at(domain, skipDigits(domain, i+1)))
}

// followsMessageHeader reports whether the <...> at s[i] is a mail's id.
func (p *pass) followsMessageHeader(s string, i int) bool {
	lead := p.lead(s, i)
	for strings.HasSuffix(trimSpace(lead), ">") { // References lists several
		lead = lead[:max(strings.LastIndexByte(lead, '<'), 0)]
	}
	lead = trimPunctuation(strings.TrimSuffix(trimPunctuation(lead), "value"))
	for _, header := range [...]string{"message-id", "message_id", "messageid", "in-reply-to", "in_reply_to", "references", "content-id"} {
		if hasSuffixFold(lead, header) {
			return true
		}
	}
	return false
}

// urlPassword masks the password of scheme://user:password@host as a key, and
// reports whether the @ at s[sign] follows one.
func (p *pass) urlPassword(s string, sign int) bool {
	start := sign
	for userinfoChars.has(at(s, start-1)) {
		start--
	}
	colon := index(s[:sign], start, ':')
	if colon < 0 || colon+1 == sign || !endsWithAny(s[:start], "://", `:\/\/`) {
		return false
	}
	if p.kinds&Key != 0 {
		p.add(colon+1, sign, keyMask)
	}
	return true
}
