package console

import "strings"

type diffLine struct {
	Text           string
	Added, Removed bool
}

// diff compares two JSON texts line by line, in one pass. Every changed line is marked; where
// lines repeat, a few unchanged ones may be too.
func diff(before, after []byte) (lines []diffLine) {
	a, b := strings.Split(indent(before), "\n"), strings.Split(indent(after), "\n")
	surplus := map[string]int{} // how many more of a line are left in b than in a
	for _, line := range a {
		surplus[line]--
	}
	for _, line := range b {
		surplus[line]++
	}
	for len(a)+len(b) > 0 {
		switch {
		case len(a) > 0 && len(b) > 0 && a[0] == b[0]:
			lines = append(lines, diffLine{Text: a[0]})
			a, b = a[1:], b[1:]
		case len(b) == 0 || len(a) > 0 && (surplus[a[0]] < 0 || surplus[b[0]] <= 0):
			lines = append(lines, diffLine{Text: a[0], Removed: true})
			surplus[a[0]]++
			a = a[1:]
		default:
			lines = append(lines, diffLine{Text: b[0], Added: true})
			surplus[b[0]]--
			b = b[1:]
		}
	}
	return lines
}
