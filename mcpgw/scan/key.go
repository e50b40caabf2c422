package scan

import "strings"

// minKey is the shortest run of letters, digits, - and _ that is examined.
const minKey = 16

// A keyFormat is a vendor's prefix and the least that follows it.
type keyFormat struct {
	prefix string
	tail   int
	dotted bool // the key goes on through dots
}

// keyFormats is indexed by first byte.
var keyFormats = func() (table [256][]keyFormat) {
	add := func(tail int, dotted bool, prefixes string) {
		for prefix := range strings.FieldsSeq(prefixes) {
			table[prefix[0]] = append(table[prefix[0]], keyFormat{prefix, tail, dotted})
		}
	}
	add(16, false, "sk- gsk_ xai- pplx- r8_ hf_")                        // model providers
	add(10, false, "sk_live_ sk_test_ rk_live_ rk_test_ whsec_")         // Stripe
	add(20, false, "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_")               // GitHub
	add(20, true, "glpat- gldt- glrt- glptt-")                           // GitLab
	add(10, false, "xoxb- xoxp- xoxa- xoxr- xoxs- xoxc- xoxe- xapp-")    // Slack
	add(24, false, "AIza GOCSPX-")                                       // Google
	add(30, false, "secret_ ntn_ lin_api_ lin_oauth_ figd_ ATATT PMAK-") // Notion and other work tools
	add(30, false, "npm_ pypi- rubygems_ dop_v1_ doo_v1_ sbp_ dapi")     // registries and clouds
	add(20, false, "dckr_pat_ shpat_ shpss_ shpca_ sq0atp- sq0csp- xkeysib- tskey- glsa_ sntrys_ AGE-SECRET-KEY-")
	return table
}()

// A tokenCursor is how far findToken has read.
type tokenCursor struct{ next, nextBody int }

// findToken examines the long token around s[i]: it may be a key, or the start
// of a base64 body.
func (p *pass) findToken(s string, cur *tokenCursor, i int) {
	start, end := max(i+1-tokenWindow, cur.next), i+1
	for start > cur.next && base64Chars.has(s[start-1]) {
		start--
	}
	start, end = afterEscape(s, start), base64Chars.skip(s, end)
	if end-start < minKey {
		cur.next = end
		return
	}
	label := p.label(s, start)
	if start >= cur.nextBody && p.startsBody(s, start, label) {
		var masked bool
		if cur.nextBody, masked = p.body(s, start, p.kinds, false); masked {
			cur.next = max(end, cur.nextBody)
			return
		}
	}
	if p.kinds&Key != 0 {
		end = max(end, p.keys(s, start, end, label))
	}
	cur.next = end
}

// keys masks the keys that start in s[start:end], and returns the end of the
// last one, which may lie further on.
func (p *pass) keys(s string, start, end int, label string) int {
	if namesCredential(label) || followsScheme(s[:start]) {
		if to := credentialEnd(s, end); isRandom(s[start:to]) {
			p.add(start, to, keyMask)
			return to
		}
	}
	if start > 0 && s[start-1] == '.' {
		if from, to := dottedKey(s, start); to > 0 {
			p.add(from, to, keyMask)
			return to
		}
	}
	for start < end {
		to := tokenChars.skip(s, start)
		if to-start >= minKey {
			if key := keyEnd(s, start, to); key > 0 && !isCursor(label) {
				p.add(start, key, keyMask)
				to = key
			}
		}
		if to >= end {
			return to
		}
		start = to + 1
	}
	return end
}

// keyEnd returns the end of the key that starts with the token s[start:end],
// or 0 if that token is not in a known format.
func keyEnd(s string, start, end int) int {
	token := s[start:end]
	switch token[:4] {
	case "AKIA", "ASIA": // AWS
		if len(token) == 20 && token == strings.ToUpper(token) {
			return end
		}
	case "eyJh", "eyJ0", "eyJr", "eyJj", "eyJl", "eyJ4", "eyJ6", "eyJq", "eyJ2", "eyAi", "ewog": // a JWT's header
		if to := dottedEnd(s, end); strings.Count(s[end:to], ".") >= 2 {
			return to
		} else if strings.HasPrefix(s[end:to], ".eyJ") { // unsigned
			return to
		}
	}
	for _, format := range keyFormats[token[0]] {
		if tail, ok := strings.CutPrefix(token, format.prefix); ok && len(tail) >= format.tail && !isSlug(tail) {
			if format.dotted {
				return dottedEnd(s, end)
			}
			return end
		}
	}
	return 0
}

// dottedKey recognizes keys whose short prefix comes before the long token at
// s[start:].
func dottedKey(s string, start int) (from, to int) {
	for _, prefix := range [...]string{"ya29.", "ya29.c.", "SG.", "hvs.", "hvb.", "dp.pt.", "xoxe."} {
		if from = start - len(prefix); strings.HasSuffix(s[:start], prefix) &&
			(!isAlnum(at(s, from-1)) || afterEscape(s, from-1) == from) {
			if to = dottedEnd(s, start); isRandom(s[start:to]) {
				return from, to
			}
		}
	}
	return 0, 0
}

// dottedEnd returns the end of at most five tokens joined by dots.
func dottedEnd(s string, i int) int {
	i = tokenChars.skip(s, i)
	for dots := 0; dots < 4 && at(s, i) == '.'; dots++ {
		if at(s, i+1) == '.' { // a JWE may have an empty part
			if !tokenChars.has(at(s, i+2)) {
				break
			}
			i++
		}
		if !tokenChars.has(at(s, i+1)) {
			break
		}
		i = tokenChars.skip(s, i+1)
	}
	return i
}

// credentialEnd returns the end of a credential of no particular format.
func credentialEnd(s string, i int) int {
	for {
		i = base64Chars.skip(s, i)
		j := skipBackslashes(s, i)
		if c := at(s, j); c == '/' || j == i && (c == '~' || c == '.' && base64Chars.has(at(s, i+1))) {
			i = j + 1
			continue
		}
		return paddingEnd(s, i)
	}
}

// isSlug tells sk-learn-getting-started from a key: no part of it is long or
// holds a capital.
func isSlug(s string) bool {
	part, digits := 0, 0
	for _, c := range []byte(s) {
		if isDigit(c) {
			digits++
		}
		if part++; c == '-' || c == '_' {
			part = 0
		}
		if part >= minKey || digits > 5 || isUpper(c) && part > 1 && !strings.ContainsRune(s, '_') {
			return false
		}
	}
	return true
}

// isRandom tells a credential from a variable's name or a placeholder.
func isRandom(s string) bool {
	digits, humps := 0, 0
	for i := range len(s) {
		if isDigit(s[i]) {
			digits++
		} else if isUpper(s[i]) && isLower(at(s, i-1)) {
			humps++
		}
	}
	return digits >= 2 || humps >= 5
}

// namesCredential reports whether a value's label calls it a credential. A
// bare "token" or "key" does not: those are often ids and cursors.
func namesCredential(label string) bool {
	if len(label) < len("secret") {
		return false
	}
	switch label[len(label)-1] | 0x20 {
	case 'y':
		return hasWords(label, "key", "api", "secret", "access", "private", "account", "signing")
	case 'n':
		return hasWords(label, "token", "access", "refresh", "auth", "api", "session", "bearer", "bot") ||
			hasSuffixFold(label, "authorization")
	}
	return hasSuffixFold(label, "secret") || hasSuffixFold(label, "password") || hasSuffixFold(label, "passwd")
}

// hasWords reports whether label ends with one of firsts and then last, as in
// api_key, apiKey and API-KEY.
func hasWords(label, last string, firsts ...string) bool {
	if !hasSuffixFold(label, last) {
		return false
	}
	label = strings.TrimRight(label[:len(label)-len(last)], "-_")
	for _, first := range firsts {
		if hasSuffixFold(label, first) {
			return true
		}
	}
	return false
}

func isCursor(label string) bool {
	return hasSuffixFold(label, "cursor") || hasWords(label, "token", "page", "sync", "next", "continuation")
}

func followsScheme(lead string) bool {
	return at(lead, len(lead)-1) == ' ' && (hasSuffixFold(lead, "bearer ") || endsWithAny(lead, ": Basic ", `"Basic `) || lead == "Basic ")
}
