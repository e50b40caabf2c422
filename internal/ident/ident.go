// Package ident makes identifiers and reads the keys and signatures that people paste.
package ident

import (
	"encoding/base64"
	"strings"

	"github.com/google/uuid"
)

// New returns a random identifier such as "del-65819f41-5fd0-4a14-bc46-9fed5431eb0e".
func New(prefix string) string { return prefix + "-" + uuid.NewString() }

var toURLAlphabet = strings.NewReplacer("+", "-", "/", "_")

// DecodeBase64 accepts the standard and URL alphabets, padded or not, with space around them.
func DecodeBase64(s string) ([]byte, error) {
	s = strings.TrimRight(strings.TrimSpace(s), "=")
	raw, err := base64.RawURLEncoding.Strict().DecodeString(toURLAlphabet.Replace(s))
	if err != nil {
		return nil, err
	}
	return raw, nil
}
