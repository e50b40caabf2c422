package scan

import "strings"

var pemChars = newCharset(alphanumerics + "+/=-:,.() \t\r\n")

// findPrivateKeys masks PEM, OpenSSH and PGP private key blocks, whole or cut
// short.
func (p *pass) findPrivateKeys(s string) {
	const begin, anchor = "-----BEGIN ", "VATE KEY" // V is rare, so the search is fast
	for i := 0; ; {
		n := strings.Index(s[i:], anchor)
		if n < 0 {
			return
		}
		from := max(i, i+n-len("-----BEGIN SSH2 ENCRYPTED PRI"))
		i += n + len(anchor)
		start := strings.LastIndex(s[from:i], begin)
		if start < 0 || strings.Contains(s[from+start:i], `"`) {
			continue
		}
		if end := pemEnd(s, i); end-i > len(" BLOCK-----")+minKey {
			p.add(from+start, end, keyMask)
			i = end
		}
	}
}

// pemEnd returns the end of the END line after s[:i] or, if there is none, of
// the last line of base64.
func pemEnd(s string, i int) int {
	end := i
	for i < len(s) {
		switch j := skipBackslashes(s, i); {
		case j > i && strings.IndexByte("nrt/", at(s, j)) >= 0:
			i = j + 1
		case strings.HasPrefix(s[i:], "-----BEGIN"), !pemChars.has(s[i]):
			return end
		case strings.HasPrefix(s[i:], "-----END "):
			for i += len("-----END "); isUpper(at(s, i)) || isDigit(at(s, i)) || at(s, i) == ' '; {
				i++
			}
			return len(s) - len(strings.TrimPrefix(s[i:], "-----"))
		case isAlnum(s[i]):
			for j = i; isAlnum(at(s, i)) || at(s, i) == '+' || at(s, i) == '/' || at(s, i) == '='; {
				i++
			}
			if i-j >= minKey {
				end = i
			}
		default:
			i++
		}
	}
	return end
}
