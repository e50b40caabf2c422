package scan

import "strings"

// isPhone accepts the forms that only phone numbers take on their own, and
// other plausible digits when a nearby word says that they are one.
func (n *number) isPhone(s string, h hint) bool {
	digits, first := n.digits(), s[n.groups[0].start:n.groups[0].end]
	if n.plus {
		return n.isInternational(s, h)
	}
	if digits > 15 && !strings.HasPrefix(first, "00") || n.isDecimal() || n.isIPAddress(s) || n.overruns(s) {
		return false
	}
	if h.saysID() {
		return false
	}
	if n.isNorthAmerican(s) || n.isNational(s) {
		return true
	}
	grouped, after := len(n.groups) > 1, cueAfter(s, extensionEnd(s, n.last().end))
	if !grouped && digits >= 10 && digits != 11 && digits != 12 && first[0] == '1' && first[1] >= '5' && !h.near {
		return false // a Unix time
	}
	switch {
	case h.cue == cuePhone:
		return h.near || digits >= 9 || h.toward
	case after == cuePhone:
		return grouped || digits >= 9
	case h.cue == cueContact || after == cueContact:
		return digits >= 9 && digits <= 13 && (h.toward || h.near || after == cueContact) || digits == 8 && h.toward && grouped
	}
	// Only a phone has an extension.
	return digits == 10 && extensionEnd(s, n.last().end) > n.last().end+3
}

// isInternational judges a number that starts with a plus.
func (n *number) isInternational(s string, h hint) bool {
	digits, code := n.digits(), s[n.groups[0].start]
	if strings.Contains(s[n.start:n.last().end], "(0)") {
		digits--
	}
	switch {
	case code == '0' || digits > 15:
		return false
	case code == '1' && digits == 11:
		return true
	case n.overruns(s):
		return false
	case h.cue == cuePhone:
		return true
	}
	return code != '1' && !n.isDecimal() && (digits >= 10 || digits >= 8 && len(n.groups) > 1)
}

// overruns reports whether n has run on past a complete number into the next
// thing, as in "415-555-0123 24 hours".
func (n *number) overruns(s string) bool {
	if len(n.groups) < 2 || n.last().sep != ' ' {
		return false
	}
	head := *n
	head.groups = n.groups[:len(n.groups)-1]
	if n.plus {
		return head.digits() >= 11 && (s[n.groups[0].start] == '1' || len(head.groups) == 1)
	}
	return head.isNorthAmerican(s) || len(head.groups) == 1 && head.digits() >= 9
}

// isNorthAmerican accepts 415-555-0123, with or without 1 or 001 before it.
func (n *number) isNorthAmerican(s string) bool {
	local := *n
	if first := s[n.groups[0].start:n.groups[0].end]; first == "1" || first == "001" {
		local.groups = n.groups[1:]
	}
	if !local.sized(3, 3, 4) {
		return n.paren && local.sized(3, 7)
	}
	// Spaces also separate plain columns of figures, so ask for a real area code.
	return n.paren || local.last().sep != ' ' || s[local.groups[0].start] >= '2'
}

// isNational accepts grouped numbers that start with a trunk or exit prefix
// (0 or 00) or an area code in parentheses.
func (n *number) isNational(s string) bool {
	digits, first := n.digits(), s[n.groups[0].start:n.groups[0].end]
	switch {
	case len(n.groups) < 2 || len(first) < 2 || n.last().size() < 2:
		return false
	case strings.HasPrefix(first, "00"):
		return len(first) > 2 && first[2] != '0' && digits >= 11 && digits <= 16
	case n.paren:
		return digits >= 9 && digits <= 13 && (len(first) <= 3 || first[0] == '0')
	case n.sized(2, 4, 4) || n.sized(2, 5, 4): // Brazil: 11 91234-5678
		if n.groups[1].sep == ' ' && n.last().sep == '-' {
			return true
		}
	case n.sized(5, 4): // a ZIP+4 code
		return false
	}
	return first[0] == '0' && len(first) <= 5 && digits >= 9 && digits <= 12 && !n.sized(2, 2, 4, 2)
}

func (n *number) isDecimal() bool { return len(n.groups) >= 2 && n.hasDecimalPoint() }

// hasDecimalPoint reports whether a dot joins two groups with no dot or
// parenthesis elsewhere: phone numbers that use dots use several.
func (n *number) hasDecimalPoint() bool {
	for i, g := range n.groups {
		if g.sep == '.' && n.groups[i-1].sep != '.' && (i+1 == len(n.groups) || n.groups[i+1].sep != '.') {
			return !n.paren
		}
	}
	return false
}

func (n *number) isIPAddress(s string) bool {
	if len(n.groups) != 4 || n.separator() != '.' {
		return false
	}
	for _, g := range n.groups {
		if g.size() > 3 || g.size() == 3 && s[g.start:g.end] > "255" {
			return false
		}
	}
	return true
}

// extensionEnd returns the end of an extension such as x123 or " ext. 123" at
// s[i:], or i if there is none.
func extensionEnd(s string, i int) int {
	j := i
	if at(s, j) == ' ' {
		j++
	}
	switch {
	case at(s, j) == 'x':
		j++
	case at(s, j)|0x20 == 'e' && len(s) > j+3 && strings.EqualFold(s[j:j+3], "ext"):
		if j += 3; at(s, j) == '.' {
			j++
		}
		if at(s, j) == ' ' {
			j++
		}
	default:
		return i
	}
	if end := skipDigits(s, j); end > j && end-j <= 6 {
		return end
	}
	return i
}
