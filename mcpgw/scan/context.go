package scan

import (
	"strings"
	"unicode/utf8"
)

const (
	contextBytes = 160 // how far back context is sought
	contextWords = 7
)

// A cue is what a word says about a number near it.
type cue uint8

const (
	cueNone    cue = iota
	cueFiller      // says nothing, and hides nothing behind it: "number", "value"
	cueToward      // "at", "to", "on": a filler that points at the number
	cueOwner       // suggests a phone only right before the number: "my number is"
	cueContact     // suggests a phone only in a sentence: "reach", "messages"
	cuePhone
	cueCard
	cueSSN
	cueID // the number is something else: "order", "timestamp"
)

func cueOf(word string) cue {
	var buf [16]byte
	if len(word) > len(buf) {
		word = word[len(word)-len(buf):]
	}
	for i := range len(word) {
		if buf[i] = word[i]; isUpper(word[i]) {
			buf[i] |= 0x20
		}
	}
	switch string(buf[:len(word)]) {
	case "number", "numbers", "num", "no", "nr", "value", "values", "is", "was", "s", "e", "home", "work",
		"primary", "secondary", "raw", "formatted", "national", "international", "content":
		return cueFiller
	case "at", "to", "on", "via", "me", "us":
		return cueToward
	case "contact", "contacted", "reach", "reached", "reachable", "message", "messages", "text", "texts", "texted",
		"answer", "answering", "answers", "office", "desk", "line", "ring", "registered":
		return cueContact
	case "my", "your", "his", "her", "our", "their":
		return cueOwner
	case "phone", "phones", "phonenumber", "telephone", "tel", "ph", "mobile", "mob", "cell", "cellphone", "fax",
		"call", "calls", "called", "calling", "caller", "callback", "dial", "dialed", "sms", "whatsapp", "msisdn",
		"landline", "hotline", "helpline", "voicemail", "telefon", "telefono", "teléfono", "telefone", "téléphone",
		"tél", "telefoon", "telefonnummer", "handy", "mobil", "móvil", "celular", "cellulare", "телефон", "тел":
		return cuePhone
	case "card", "cards", "cardnumber", "creditcard", "cc", "ccn", "pan", "visa", "mastercard", "amex", "maestro":
		return cueCard
	case "ssn", "ssns", "social", "security", "itin":
		return cueSSN
	case "id", "ids", "uid", "uuid", "guid", "sid", "ts", "timestamp", "epoch", "cursor", "token",
		"hash", "sha", "etag", "version", "build", "order", "invoice", "ticket", "tracking", "serial", "sku", "part",
		"isbn", "issn", "ean", "upc", "imei", "iban", "ref", "reference", "account", "routing", "transaction",
		"license", "licence", "zip", "zipcode", "postcode", "postal", "code", "suite", "apt", "box", "amount", "total":
		return cueID
	}
	if word[len(word)-1] >= utf8.RuneSelf && endsWithAny(word, "电话", "電話", "手机", "電話番号", "전화", "전화번호") {
		return cuePhone
	}
	return cueNone
}

// A hint is the nearest cue before a number.
type hint struct {
	cue    cue
	near   bool // only fillers come between
	toward bool // a word such as "at" comes between
}

func (h hint) saysID() bool { return h.cue == cueID }

// lead returns what precedes s[i], continuing into the enclosing document.
func (p *pass) lead(s string, i int) string {
	if i >= contextBytes {
		return s[i-contextBytes : i]
	}
	var before string
	if p.reader.token == tokenString {
		before = p.reader.lead()
		before = before[max(len(before)-(contextBytes-i), 0):]
	}
	if i == 0 {
		return before
	}
	return asString(append(append(p.window[:0], before...), s[:i]...))
}

// hint reads back from s[i] through the sentence, then the member's name. If
// that name is only a filler, it goes on into the member before, so that
// {"type":"mobile","value":...} and {"phone":{"number":...}} both count.
func (p *pass) hint(s string, i int) hint {
	lead := p.lead(s, i)
	var h hint
	inName, named, figures, words := false, false, false, 0
	for end := len(lead); end > 0 && words < contextWords; {
		if c := lead[end-1]; !isWordByte(c) {
			figures = figures || isDigit(c)
			if end--; c == ':' && at(lead, end-1) == '"' {
				inName, named = true, true
				end--
			} else if c == '"' {
				inName = false
			}
			continue
		}
		start := wordStart(lead, end)
		word := lead[min(afterEscape(lead, start), end):end]
		if end = start; word == "" {
			continue
		}
		switch c := cueOf(word); {
		case c == cueFiller:
		case c == cueToward && !named:
			h.toward = true
		case c == cueID && words == 0 && (inName || !h.toward && !figures),
			c == cuePhone, c == cueCard, c == cueSSN:
			h.cue, h.near = c, words == 0
			return h
		case inName:
			return h
		case (c == cueContact || c == cueOwner && words == 0) && !named && h.cue == cueNone:
			h.cue, h.near = cueContact, words == 0
			words++
		default:
			words++
		}
	}
	return h
}

func isWordByte(c byte) bool { return isLetter(c) || c >= utf8.RuneSelf }

// wordStart returns the start of the word, or camelCase part, that ends s[:end].
func wordStart(s string, end int) int {
	i := end - 1
	for isWordByte(at(s, i-1)) && (!isUpper(s[i]) || !isLower(s[i-1])) {
		i--
	}
	return i
}

// cueAfter returns the cue in a label that trails a number: "555-0123 (fax)".
func cueAfter(s string, i int) cue {
	for limit := i + 2; i < limit && strings.IndexByte(" (-", at(s, i)) >= 0; {
		i++
	}
	end := i
	for end < i+12 && isLetter(at(s, end)) {
		end++
	}
	if end == i || at(s, end) == ':' || at(s, end) == '=' { // that labels what follows
		return cueNone
	}
	if word := s[i:end]; strings.EqualFold(word, "office") || strings.EqualFold(word, "home") {
		return cueContact
	}
	if cueOf(s[i:end]) == cuePhone && s[i]|0x20 != 'c' || strings.EqualFold(s[i:end], "cell") { // not "1234567 calls"
		return cuePhone
	}
	return cueNone
}

// label returns the name in name=value, name: value or "name":"value", where
// the value starts at s[i]. It is empty if the value has no name.
func (p *pass) label(s string, i int) string {
	if c := at(s, i-1); c == '.' || c == '/' {
		return ""
	}
	lead := trimQuote(p.lead(s, i))
	if c := at(lead, len(lead)-1); c != ':' && c != '=' {
		return ""
	}
	lead = trimQuote(lead[:len(lead)-1])
	start := len(lead)
	for tokenChars.has(at(lead, start-1)) {
		start--
	}
	return lead[min(afterEscape(lead, start), len(lead)):]
}

func trimQuote(s string) string {
	n := len(s)
	for n > 0 && (s[n-1] == '"' || s[n-1] == '\\' || s[n-1] == ' ' || s[n-1] == '\'') {
		n--
	}
	return s[:n]
}

func trimPunctuation(s string) string {
	for s = trimSpace(s); s != "" && !isAlnum(s[len(s)-1]); {
		s = trimSpace(s[:len(s)-1])
	}
	return s
}
