package scan

import "strings"

const (
	minDigits = 7
	maxDigits = 19
	maxGroups = 8
)

// A number is groups of digits joined by single separators: the form that
// phone, card and Social Security numbers share.
type number struct {
	start  int // where it starts, with any + or (
	plus   bool
	paren  bool // some group is in parentheses
	groups []group
}

type group struct {
	start, end int
	digits     int  // in this group and all before it
	sep        byte // what joins it to the group before
}

func (g group) size() int { return g.end - g.start }

func (n *number) last() group { return n.groups[len(n.groups)-1] }
func (n *number) digits() int { return n.last().digits }

// sized reports whether the groups have exactly these sizes.
func (n *number) sized(sizes ...int) bool {
	if len(sizes) != len(n.groups) {
		return false
	}
	for i, size := range sizes {
		if n.groups[i].size() != size {
			return false
		}
	}
	return true
}

// separator returns the one separator that joins all the groups, or 0.
func (n *number) separator() byte {
	sep := n.last().sep
	for _, g := range n.groups[1:] {
		if g.sep != sep {
			return 0
		}
	}
	return sep
}

func skipDigits(s string, i int) int {
	for i < len(s) && isDigit(s[i]) {
		i++
	}
	return i
}

var separators = newCharset(" -./()")

// A numberCursor is how far findNumbers has read. It also lets the first number
// of a list lend its hint to the rest.
type numberCursor struct {
	next int
	hint hint
	end  int // of the number that hint is for
}

// findNumbers examines the numbers that start from s[from] to s[last].
func (p *pass) findNumbers(s string, cur *numberCursor, from, last int) {
	i := max(from, cur.next)
	for i <= last {
		switch {
		case !isDigit(s[i]):
			i++
		case isISODate(s[i:]):
			i += len("2006-01-02")
		case isGluedLeft(s, i):
			i = alnumChars.skip(s, i)
		default:
			i = p.number(s, i, cur)
		}
	}
	cur.next = i
}

// readNumber reads as many groups as one number could have from s[i:].
func readNumber(s string, i int, groups []group) number {
	n := number{start: i}
	open := at(s, i-1) == '(' && at(s, skipDigits(s, i)) == ')'
	if open {
		n.start--
	}
	if at(s, n.start-1) == '+' && (!isAlnum(at(s, n.start-2)) || afterEscape(s, n.start-2) == n.start-1) {
		n.plus = true
		if n.start--; !open && at(s, n.start-1) == '(' && at(s, skipDigits(s, i)) == ')' {
			open = true
			n.start--
		}
	}
	for digits, sep := 0, byte(0); len(groups) < maxGroups; {
		end := skipDigits(s, i)
		if digits += end - i; digits > maxDigits || digits == 4 && len(groups) == 3 { // 1 2 3 4 is a row of figures
			break
		}
		groups = append(groups, group{i, end, digits, sep})
		if i, sep = end, 0; open {
			if at(s, i) != ')' {
				break
			}
			i, sep, n.paren = i+1, ')', true
		}
		if c := at(s, i); c == ' ' && len(s) > i+2 && (s[i+1:i+3] == "- " || s[i+1:i+3] == "/ ") && digits < minDigits {
			i, sep = i+3, s[i+1]
		} else if c == ' ' || c == '-' || c == '.' || c == '/' && digits < minDigits {
			i, sep = i+1, c
		}
		if open = at(s, i) == '(' && digits <= 5; open {
			i, sep = i+1, '('
		}
		if sep == 0 || !isDigit(at(s, i)) {
			break
		}
	}
	n.groups = groups
	return n
}

// number masks the longest sensitive number that starts at s[i], and returns
// where to look next.
func (p *pass) number(s string, i int, list *numberCursor) int {
	var buf [maxGroups]group
	n := readNumber(s, i, buf[:0])
	if len(n.groups) == 0 {
		return skipDigits(s, i)
	}
	if end := n.dateEnd(s); end > 0 {
		return end
	}
	if n.groups[0].size() == 4 && inIBAN(s, i) {
		return i + 4
	}
	next, h, hinted := n.groups[0].end, hint{}, false
	for ; len(n.groups) > 0 && n.digits() >= minDigits; n.groups = n.groups[:len(n.groups)-1] {
		end := n.last().end
		dialed := extensionEnd(s, end)
		if isGluedRight(s, dialed) {
			continue
		}
		// A full international number speaks for itself.
		if !hinted && (!n.plus || n.digits() < 10 || n.isDecimal()) {
			hinted = true
			if !list.continues(s, n.start) || list.hint.saysID() && len(n.groups) > 1 {
				list.hint = p.hint(s, n.start)
			}
			h, list.end = list.hint, end
		}
		kind, mask := n.classify(s, h)
		if kind == 0 {
			continue
		}
		if kind == Phone {
			end = dialed
		}
		if p.kinds&kind != 0 {
			p.add(n.start, end, mask)
		}
		return end
	}
	return next
}

func (n *number) classify(s string, h hint) (Kind, string) {
	// Digits in a URL's path or in a JSON number are ids and quantities,
	// unless a name says otherwise.
	if named := h.near && h.cue >= cuePhone; !named && len(n.groups) == 1 && !n.plus {
		if lead := strings.TrimRight(s[:n.start], " "); at(s, n.start-1) == '/' || strings.HasSuffix(lead, `":`) {
			return 0, ""
		}
	}
	switch {
	case n.isCard(s, h):
		return Card, cardMask
	case n.isSSN(s, h):
		return SSN, ssnMask
	case n.isPhone(s, h):
		return Phone, phoneMask
	}
	return 0, ""
}

// continues reports whether only a list's punctuation precedes s[start].
func (l *numberCursor) continues(s string, start int) bool {
	if l.end == 0 || l.end > start {
		return l.end > start
	}
	i := skipSpace(s, l.end)
	for i < start && (s[i] == ',' || s[i] == '"' || s[i] == '\\') {
		i = skipSpace(s, max(skipBackslashes(s, i), i+1))
	}
	return i == start
}
