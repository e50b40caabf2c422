package scan

// Most text can hold nothing sensitive, so one cheap pass decides where the
// detectors look. It is a shift-or automaton that takes eight bytes at a step
// and follows three patterns in one word. Each pattern has a bit per position,
// then seven spare bits that keep a match visible until the step ends.
const (
	tokenBit  = 0                         // minKey token characters
	numberBit = tokenBit + minKey + 7     // a digit, then digits or separators, minDigits in all
	signBit   = numberBit + minDigits + 7 // an @, or a % that may encode one

	tokenHit  = 0xff << (tokenBit + minKey - 1)
	numberHit = 0xff << (numberBit + minDigits - 1)
	signHit   = 0xff << signBit
	anyHit    = tokenHit | numberHit | signHit
)

// mismatches holds, for each byte, the pattern positions that it cannot fill.
var mismatches = func() (table [256]uint64) {
	for i := range table {
		c := byte(i)
		if !tokenChars.has(c) {
			table[c] |= (1<<minKey - 1) << tokenBit
		}
		if !isDigit(c) {
			table[c] |= 1 << numberBit
			if !separators.has(c) {
				table[c] |= (1<<minDigits - 1) << numberBit
			}
		}
		if c != '@' && c != '%' {
			table[c] |= 1 << signBit
		}
	}
	return table
}()

// survey advances from s[i:] to the end of the first step with a hit, or past
// the end of s. A cleared bit of anyHit in the new state is a hit.
func survey(s string, i int, state uint64) (int, uint64) {
	t := &mismatches
	for ; i+8 <= len(s); i += 8 {
		b := s[i : i+8]
		state = state&^anyHit<<8 |
			(t[b[0]]<<7 | t[b[1]]<<6 | t[b[2]]<<5 | t[b[3]]<<4) | (t[b[4]]<<3 | t[b[5]]<<2 | t[b[6]]<<1 | t[b[7]])
		if state&anyHit != anyHit {
			return i + 8, state
		}
	}
	var tail uint64
	for _, c := range []byte(s[i:]) {
		tail = tail<<1 | t[c]
	}
	// Steps that the text is too short for must not count as hits.
	missing := uint(i+8-len(s)) & 15
	const lowestHits = tokenHit/0xff | numberHit/0xff | signHit/0xff
	return i + 8, state&^anyHit<<8 | tail<<missing | (lowestHits<<missing - lowestHits)
}

// detect runs the detectors wherever the survey has a hit.
func (p *pass) detect(s string) {
	var (
		seen    uint64
		tokens  tokenCursor
		numbers numberCursor
	)
	for i, state := 0, ^uint64(0); i < len(s); {
		i, state = survey(s, i, state)
		hits := ^state & anyHit
		seen |= hits
		if hits&tokenHit != 0 && tokens.next < i {
			p.findToken(s, &tokens, i-7-minKey, min(i, len(s)))
		}
		if hits&numberHit != 0 && p.kinds&(Phone|SSN|Card) != 0 {
			p.findNumbers(s, &numbers, i-7-minDigits, min(i, len(s))-minDigits)
		}
	}
	if seen&signHit != 0 {
		p.findEmails(s)
	}
	if seen&tokenHit != 0 && p.kinds&Key != 0 {
		p.findPrivateKeys(s)
	}
}
