package scan

// isSSN accepts 123-45-6789 on its own, and nine bare digits after a word that
// says what they are.
func (n *number) isSSN(s string, h hint) bool {
	if n.digits() != 9 || n.plus || n.paren {
		return false
	}
	grouped := n.sized(3, 2, 4) && n.separator() != 0
	if h.cue == cueSSN {
		return grouped || len(n.groups) == 1
	}
	if !grouped || n.separator() != '-' && (n.separator() != ' ' || h.saysID() || h.cue == cuePhone) {
		return false
	}
	// These are never issued. Areas from 900 up are taxpayer numbers.
	text := s[n.start:n.last().end]
	return text[:3] != "000" && text[:3] != "666" && text[4:6] != "00" && text[7:] != "0000"
}
