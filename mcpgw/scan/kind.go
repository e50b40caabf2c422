package scan

import (
	"fmt"
	"strings"
)

// Kind is a set of kinds of sensitive data.
type Kind uint8

// The kinds that a [Masker] recognizes.
const (
	Email Kind = 1 << iota // email addresses
	Phone                  // phone numbers
	SSN                    // US Social Security numbers
	Card                   // payment card numbers
	Key                    // API keys, tokens and private keys

	All = Email | Phone | SSN | Card | Key // every kind
)

const (
	emailMask = "[EMAIL REDACTED]"
	phoneMask = "[PHONE REDACTED]"
	ssnMask   = "[SSN REDACTED]"
	cardMask  = "[CC REDACTED]"
	keyMask   = "[KEY REDACTED]"
	// addressMask stands in where a schema demands a well-formed address.
	addressMask = "redacted@redacted.invalid"
)

var kinds = [...]struct {
	kind       Kind
	name, mask string
}{
	{Email, "email", emailMask},
	{Phone, "phone", phoneMask},
	{SSN, "ssn", ssnMask},
	{Card, "card", cardMask},
	{Key, "key", keyMask},
}

// ParseKind returns the kind called email, phone, ssn, card (or cc) or key.
// It ignores case and surrounding space.
func ParseKind(name string) (Kind, error) {
	clean := strings.ToLower(strings.TrimSpace(name))
	if clean == "cc" {
		return Card, nil
	}
	for _, k := range kinds {
		if k.name == clean {
			return k.kind, nil
		}
	}
	return 0, fmt.Errorf("unknown kind %q: want one of %s", name, strings.Join(All.Names(), ", "))
}

// Names lists the kinds in k, as [ParseKind] accepts them. It is never nil.
func (k Kind) Names() []string {
	names := []string{}
	for _, each := range kinds {
		if k&each.kind != 0 {
			names = append(names, each.name)
		}
	}
	return names
}

// String joins the names in k with commas. The empty set is "none".
func (k Kind) String() string {
	if k&All == 0 {
		return "none"
	}
	return strings.Join(k.Names(), ",")
}
