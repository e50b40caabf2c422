package scan

import "strings"

// This file rules out digits that belong to something else.

// isGluedLeft reports whether the digit at s[i] continues a word, a longer
// identifier, a time or an amount.
func isGluedLeft(s string, i int) bool {
	switch c := at(s, i-1); c {
	case '_', '$':
		return true
	case ':':
		return isDigit(at(s, i-2))
	case '-', '.':
		if isLetter(at(s, i-2)) { // "Tel.555", but not "INV-555"
			start := wordStart(s, i-1)
			word := s[min(afterEscape(s, start), i-1) : i-1]
			return word != "" && cueOf(word) != cuePhone && cueOf(word) != cueSSN && !strings.EqualFold(word, "no")
		}
		return c == '.' && at(s, i-2) != '.' || isDigit(at(s, i-2))
	default:
		return isAlnum(c) && afterEscape(s, i-1) != i && (at(s, i-3) != '%' || hexValue(s, i-2, 2) < 0)
	}
}

// isGluedRight is isGluedLeft for what follows s[:i].
func isGluedRight(s string, i int) bool {
	switch c := at(s, i); c {
	case '-':
		return isAlnum(at(s, i+1)) && cueAfter(s, i) == cueNone
	case '.', ':':
		return isDigit(at(s, i+1))
	default:
		return isAlnum(c) || c == '_'
	}
}

// isISODate is a short cut for the commonest digits in an API's reply.
func isISODate(s string) bool {
	const digits = 0x0080800080808080 // in 2006-01-
	return len(s) >= 10 && s[:2] == "20" && s[4] == '-' && s[7] == '-' && digitBytes(load8(s, 0)) == digits &&
		isDigit(s[9]) && isDigit(s[8]) && !isDigit(at(s, 10))
}

// dateEnd returns the end of the date that n starts with, or 0.
func (n *number) dateEnd(s string) int {
	if len(n.groups) < 3 {
		return 0
	}
	year, a, b := n.groups[0], n.groups[1], n.groups[2]
	end := b.end
	if a.sep != b.sep || a.sep == ' ' || n.plus && year.size() != 4 {
		return 0
	}
	if year.size() != 4 {
		year, b = b, year
	}
	if century := s[year.start:year.end]; len(century) != 4 || century[:2] != "19" && century[:2] != "20" ||
		a.size() > 2 || b.size() > 2 {
		return 0
	}
	return end
}

// inIBAN reports whether s[i] starts a later group of DE89 3704 0044 0532.
func inIBAN(s string, i int) bool {
	for limit := i - 40; i > limit && i >= 5 && s[i-1] == ' ' && alnumChars.skip(s, i-5) == i-1; i -= 5 {
		if isUpper(s[i-5]) && isUpper(s[i-4]) && isDigit(s[i-3]) && isDigit(s[i-2]) {
			return true
		}
	}
	return false
}
