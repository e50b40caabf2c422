package scan

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A gap is what separates a letter from the one before it.
type gap uint16

const (
	gapWord       gap = 1 << iota // anything at all
	gapSentence                   // the start of the text, a line or a sentence
	gapAngle                      // <
	gapAngleEnd                   // >
	gapBracket                    // [
	gapBracketEnd                 // ]
	gapPipe                       // |
	gapSlash                      // /
	gapColon                      // :
	gapFence                      // a doubled mark: ## -- == `` << >>
	gapStop                       // the end of the text, a line, a sentence or a clause
)

var gaps = [utf8.RuneSelf]gap{
	'\n': gapSentence | gapStop, '\r': gapSentence | gapStop, '.': gapSentence | gapStop, '!': gapSentence | gapStop,
	'?': gapSentence | gapStop, ';': gapSentence | gapStop, '"': gapSentence | gapStop, ',': gapStop,
	':': gapColon | gapStop, '<': gapAngle, '>': gapAngleEnd | gapSentence | gapStop, '[': gapBracket,
	']': gapBracketEnd | gapSentence | gapStop, '|': gapPipe, '/': gapSlash, ')': gapStop,
}

// letters is a text reduced to lower-case ASCII letters, so that case, spacing
// and decoration cannot hide a phrase. gaps[i] comes before text[i], and one
// more follows the last letter.
type letters struct {
	text    []byte
	gaps    []gap
	pending gap
	mark    byte // the last character, if it was punctuation
}

func (l *letters) read(s string) {
	l.text, l.gaps, l.pending, l.mark = l.text[:0], l.gaps[:0], gapWord|gapSentence, 0
	for i := 0; i < len(s); {
		c := s[i]
		i++
		switch {
		case isLower(c):
			l.letter(c)
		case c >= utf8.RuneSelf:
			i += l.addRune(s[i-1:]) - 1
		case c == '\\' && (at(s, i) == 'n' || at(s, i) == 'r'):
			l.add('\n')
			i++
		case c == '\\' && afterEscape(s, i) == i+1:
			l.add(' ')
			i++
		case c == '%' && hexValue(s, i, 2) >= 0 && s[i] < '8':
			l.add(byte(hexValue(s, i, 2)))
			i += 2
		default:
			l.add(c)
		}
	}
	l.gaps = append(l.gaps, l.pending|gapWord|gapStop)
}

func (l *letters) letter(c byte) {
	l.text, l.gaps = append(l.text, c), append(l.gaps, l.pending)
	l.pending, l.mark = 0, 0
}

// add takes one ASCII character.
func (l *letters) add(c byte) {
	switch {
	case isUpper(c):
		if l.pending == 0 { // camelCase may start a word
			l.pending = gapWord
		}
		l.letter(c | 0x20)
	case isLower(c):
		l.letter(c)
	case isDigit(c) && digitLetters[c-'0'] != ' ':
		l.pending |= gapWord
		l.letter(digitLetters[c-'0'])
		l.pending = gapWord
	default:
		l.pending |= gapWord | gaps[c]
		if c == l.mark && strings.IndexByte("#-=`<>", c) >= 0 {
			l.pending |= gapFence
		}
		l.mark = c
	}
}

// digitLetters is the letter that each digit is used to imitate.
const digitLetters = "oi eas t  "

// addRune takes the non-ASCII character that starts s, and returns its size.
func (l *letters) addRune(s string) int {
	r, size := utf8.DecodeRuneInString(s)
	if r >= 0xe0020 && r < 0xe007f { // tag characters are invisible ASCII
		l.add(byte(r - 0xe0000))
		return size
	}
	parts := norm.NFKD.PropertiesString(s[:size]).Decomposition()
	if parts == nil {
		l.addBase(r)
	}
	for _, part := range asString(parts) {
		l.addBase(part)
	}
	return size
}

// addBase takes a character that does not decompose further.
func (l *letters) addBase(r rune) {
	switch twin, ok := twins[r]; {
	case r < utf8.RuneSelf:
		l.add(byte(r))
	case ok:
		l.add(twin)
	case unicode.IsLetter(r) && !unicode.Is(unicode.Other_Default_Ignorable_Code_Point, r):
		l.pending |= gapWord
		l.letter('?') // part of no phrase
		l.pending = gapWord
	default:
		l.pending |= gapWord
	}
}

// twins maps Cyrillic, Greek and small capital letters to the Latin letters
// that they look like.
var twins = func() map[rune]byte {
	const (
		foreign = "аеорсухіјѕԁһӏАВЕКМНОРСТХУІЈЅ" + "αεικνορτυΑΒΕΖΗΙΚΜΝΟΡΤΥΧ" + "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢıɡ"
		latin   = "aeopcyxijsdhlABEKMHOPCTXYIJS" + "aeikvoptuABEZHIKMNOPTYX" + "abcdefghijklmnoprstuvwyzig"
	)
	table := map[rune]byte{}
	for i, r := range []rune(foreign) {
		table[r] = latin[i]
	}
	return table
}()
