package scan

// networks lists the card networks' ranges of first four digits, and the
// lengths that each issues, as a bit set.
var networks = [...]struct {
	low, high int
	lengths   uint32
}{
	{4000, 4999, 1<<13 | 1<<16 | 1<<19}, // Visa
	{5100, 5599, 1 << 16},               // Mastercard
	{2221, 2720, 1 << 16},               // Mastercard
	{3400, 3499, 1 << 15},               // American Express
	{3700, 3799, 1 << 15},               // American Express
	{3000, 3059, 1<<14 | 1<<16},         // Diners Club
	{3600, 3699, 1<<14 | 1<<16},         // Diners Club
	{3800, 3999, 1<<14 | 1<<16},         // Diners Club
	{3500, 3599, 1<<16 | 1<<19},         // JCB
	{2131, 2131, 1 << 15},               // JCB, older cards
	{1800, 1800, 1 << 15},               // JCB, older cards
	{2200, 2205, 1<<16 | 1<<19},         // Mir
	{6000, 6999, 0xf << 16},             // Discover, UnionPay, RuPay
	{8100, 8299, 1 << 16},               // UnionPay, RuPay
	{5000, 5099, 0xff << 12},            // Maestro
	{5600, 5899, 0xff << 12},            // Maestro
	{6304, 6304, 0xff << 12},            // Maestro
	{6390, 6390, 0xff << 12},            // Maestro
	{6759, 6763, 0xff << 12},            // Maestro
	{604, 604, 1<<12 | 1<<16},           // Maestro
}

// isCard needs a card's grouping and check digit, and then either a network's
// prefix and length or a word that says it is a card.
func (n *number) isCard(s string, h hint) bool {
	if n.digits() < 12 || n.plus || n.paren || !n.groupedAsCard() {
		return false
	}
	if h.saysID() && len(n.groups) == 1 || !luhn(s[n.start:n.last().end]) {
		return false
	}
	if h.cue == cueCard {
		return true
	}
	prefix := 0
	for i := range 4 {
		prefix = prefix*10 + int(s[n.start+i]-'0')
	}
	for _, network := range networks {
		if prefix >= network.low && prefix <= network.high && network.lengths>>n.digits()&1 != 0 {
			return true
		}
	}
	return false
}

func (n *number) groupedAsCard() bool {
	if len(n.groups) == 1 {
		return true
	}
	if n.separator() == 0 {
		return false
	}
	if n.sized(4, 6, 5) || n.sized(4, 6, 4) || n.sized(4, 4, 5) || n.sized(4, 3, 3, 3) || n.sized(6, 13) && n.separator() == ' ' {
		return true
	}
	for _, g := range n.groups[:len(n.groups)-1] {
		if g.size() != 4 {
			return false
		}
	}
	return len(n.groups) >= 3 && (n.last().size() <= 4 || n.sized(4, 4, 4, 7))
}

// luhn verifies the check digit, ignoring separators.
func luhn(s string) bool {
	sum, double := 0, false
	for i := len(s) - 1; i >= 0; i-- {
		if !isDigit(s[i]) {
			continue
		}
		d := int(s[i] - '0')
		if double {
			d = d*2%10 + d/5
		}
		sum, double = sum+d, !double
	}
	return sum > 0 && sum%10 == 0
}
