package services

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
)

const (
	handlePrefix = "cal_"
	handleBlock  = 32 // ids are padded to a multiple of this, to hide their length
)

// One word in lower case looks like neither a number nor a key to the masker.
var handleEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// handles encrypts ids for one user each. The nonce derives from the content, so that a calendar
// always has the same handle and a grant's argument constraint can name it.
type handles struct {
	aead     cipher.AEAD
	nonceKey []byte
}

func newHandles(key []byte) (*handles, error) {
	if len(key) != 32 {
		return nil, fmt.Errorf("gcalendar needs a HandleKey of 32 bytes, not %d", len(key))
	}
	keys, err := hkdf.Key(sha256.New, key, nil, "deeplinq calendar handle v1", 64)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(keys[:32])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCM(block)
	return &handles{aead: aead, nonceKey: keys[32:]}, err
}

func owner(p authz.Principal) []byte { return fmt.Appendf(nil, "%q%q", p.Org, p.User) }

func (h *handles) seal(p authz.Principal, id string) string {
	padded := make([]byte, (len(id)+handleBlock-1)/handleBlock*handleBlock)
	copy(padded, id)
	mac := hmac.New(sha256.New, h.nonceKey)
	mac.Write(append(owner(p), padded...))
	nonce := mac.Sum(nil)[:h.aead.NonceSize()]
	return handlePrefix + handleEncoding.EncodeToString(h.aead.Seal(bytes.Clone(nonce), nonce, padded, owner(p)))
}

// open returns the id that a handle stands for. Anything that is not a handle is an id already.
func (h *handles) open(p authz.Principal, text string) (string, error) {
	encoded, isHandle := strings.CutPrefix(text, handlePrefix)
	if !isHandle || strings.Contains(text, "@") {
		return text, nil
	}
	// Decoding ignores spare bits and line breaks, so compare: a calendar has one spelling.
	sealed, err := handleEncoding.DecodeString(encoded)
	if n := h.aead.NonceSize(); err == nil && len(sealed) > n && handleEncoding.EncodeToString(sealed) == encoded {
		if padded, err := h.aead.Open(nil, sealed[:n], sealed[n:], owner(p)); err == nil {
			return string(bytes.TrimRight(padded, "\x00")), nil
		}
	}
	return "", errors.New("calendar_id is not one of this user's calendar handles: copy an id from list_calendars exactly")
}
