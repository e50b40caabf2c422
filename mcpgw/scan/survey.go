package scan

import "math/bits"

// Most text can hold nothing sensitive, so one cheap pass decides where the
// detectors look. It is a shift-or automaton that takes eight bytes at a step
// and follows four patterns in one word. Each pattern has a bit per position,
// then seven spare bits that keep a match visible until the step ends.
const (
	// tokenWindow is long enough to pass over words, snake_case names and times.
	tokenWindow = 14

	wordBit   = 0                          // letters and digits
	tokenBit  = wordBit + tokenWindow + 7  // the same with - and _, ending in a capital or digit
	numberBit = tokenBit + tokenWindow + 7 // a digit, then digits or separators, minDigits in all
	signBit   = numberBit + minDigits + 7  // an @, or a % that may encode one

	// Bit n of a pattern's eight hits is a match that ends n bytes before the step does.
	wordHits   = wordBit + tokenWindow - 1
	tokenHits  = tokenBit + tokenWindow - 1
	numberHits = numberBit + minDigits - 1
	signHits   = signBit
	anyHit     = 0xff<<wordHits | 0xff<<tokenHits | 0xff<<numberHits | 0xff<<signHits
)

// mismatches holds, for each byte of a step, the pattern positions that each
// value cannot fill, already shifted by the rest of the step.
var mismatches = func() (table [8][256]uint64) {
	for i := range 256 {
		var miss uint64
		c := byte(i)
		if !isAlnum(c) {
			miss |= (1<<tokenWindow - 1) << wordBit
		}
		if !tokenChars.has(c) {
			miss |= (1<<tokenWindow - 1) << tokenBit
		}
		if !isUpper(c) && !isDigit(c) {
			miss |= 1 << tokenHits
		}
		if !isDigit(c) {
			miss |= 1 << numberBit
			if !separators.has(c) {
				miss |= (1<<minDigits - 1) << numberBit
			}
		}
		if c != '@' && c != '%' {
			miss |= 1 << signBit
		}
		for place := range table {
			table[place][c] = miss << (7 - place)
		}
	}
	return table
}()

// surveyStart is the state in which no pattern has begun.
const surveyStart = ^uint64(0)

// survey advances from s[i:] to the end of the first step with a hit, or past
// the end of s. A cleared bit of anyHit in the new state is a hit.
func survey(s string, i int, state uint64) (int, uint64) {
	t := &mismatches
	for ; i >= 0 && i < len(s)-7; i += 8 { // in this form it needs no bounds checks
		state = state&^anyHit<<8 |
			(t[0][s[i]] | t[1][s[i+1]] | t[2][s[i+2]] | t[3][s[i+3]] |
				t[4][s[i+4]] | t[5][s[i+5]] | t[6][s[i+6]] | t[7][s[i+7]])
		if state&anyHit != anyHit {
			return i + 8, state
		}
	}
	state = state &^ anyHit << 8
	for place := range t {
		state |= t[place][at(s, i+place)]
	}
	return i + 8, state
}

// detect runs the detectors wherever a survey of s[from:] has a hit.
func (p *pass) detect(s string, from int) {
	if p.kinds == 0 {
		return
	}
	var (
		tokens  tokenCursor
		numbers numberCursor
		floor   int // no encoded address starts before this
	)
	for i, state := from, surveyStart; i < len(s); {
		i, state = survey(s, i, state)
		if hits := uint8(^state>>wordHits | ^state>>tokenHits); hits != 0 {
			// One step has room for the end of only one long token.
			if last := i - bits.Len8(hits); last >= tokens.next {
				p.findToken(s, &tokens, last)
			}
		}
		if hits := uint8(^state >> numberHits); hits != 0 && p.kinds&(Phone|SSN|Card) != 0 {
			p.findNumbers(s, &numbers, i+1-bits.Len8(hits)-minDigits, i-bits.TrailingZeros8(hits)-minDigits)
		}
		for hits := uint8(^state >> signHits); hits != 0; hits &^= 1 << (bits.Len8(hits) - 1) {
			floor = p.findEmail(s, floor, i-bits.Len8(hits))
		}
	}
	if tokens.next > 0 && p.kinds&Key != 0 {
		p.findPrivateKeys(s)
	}
}

// A lookout surveys a whole document ahead of its reader, which costs less
// than starting a survey for each short string.
type lookout struct{ next int }

// quiet returns how many bytes at the start of src[start:end] can be part of no
// hit. Calls must come in the order of the text.
func (l *lookout) quiet(src string, start, end int) int {
	if start >= l.next {
		l.next, _ = survey(src, start, surveyStart)
	}
	if end+8 <= l.next {
		return end - start
	}
	return max(l.next-8-tokenWindow-start, 0)
}
