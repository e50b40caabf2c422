package vault

import (
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"

	"golang.org/x/crypto/chacha20poly1305"
)

// KeySize is the length of a master key, and of every key derived from one.
const KeySize = chacha20poly1305.KeySize

// A Secret is key material from which independent keys are derived.
type Secret struct{ key *[KeySize]byte }

// NewSecret copies key material of KeySize bytes.
func NewSecret(key []byte) (Secret, error) {
	if len(key) != KeySize {
		return Secret{}, fmt.Errorf("the key has %d bytes, and must have %d", len(key), KeySize)
	}
	return Secret{new([KeySize]byte(key))}, nil
}

// Derive returns the key for one purpose.
func (s Secret) Derive(purpose string) []byte {
	key, _ := hkdf.Expand(sha256.New, s.key[:], "deeplinq/v1/"+purpose, KeySize) // fails only for huge lengths
	return key
}

// Box returns the cipher for one purpose.
func (s Secret) Box(purpose string) Box {
	aead, _ := chacha20poly1305.NewX(s.Derive(purpose)) // fails only for other key sizes
	return Box{aead}
}

// A Box seals values with XChaCha20-Poly1305.
type Box struct{ aead cipher.AEAD }

// Seal encrypts value, bound to a context that Open must repeat.
func (b Box) Seal(value []byte, context string) []byte {
	nonce := make([]byte, b.aead.NonceSize(), b.aead.NonceSize()+len(value)+b.aead.Overhead())
	rand.Read(nonce)
	return b.aead.Seal(nonce, nonce, value, []byte(context))
}

// Open reverses Seal. It fails if the key, the context or any byte differs.
func (b Box) Open(sealed []byte, context string) ([]byte, error) {
	if n := b.aead.NonceSize(); len(sealed) >= n {
		if value, err := b.aead.Open(nil, sealed[:n], sealed[n:], []byte(context)); err == nil {
			return value, nil
		}
	}
	return nil, errors.New("vault: a sealed value is corrupt, or was sealed for something else")
}
