package client

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"github.com/deeplinq/deeplinq/internal/secretfile"
)

// A Key is an agent's Ed25519 identity. Printing it does not show its private half.
type Key struct {
	// private is a function because fmt cannot see into one.
	private func() ed25519.PrivateKey
}

func keyOf(private ed25519.PrivateKey) *Key {
	return &Key{func() ed25519.PrivateKey { return private }}
}

// GenerateKey returns a new key.
func GenerateKey() *Key {
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	return keyOf(ed25519.NewKeyFromSeed(seed))
}

// ParseKey reads an unencrypted Ed25519 private key as [Key.Save], openssl or ssh-keygen writes it.
func ParseKey(text []byte) (*Key, error) {
	parsed, _ := ssh.ParseRawPrivateKey(bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF"))))
	switch private := parsed.(type) {
	case ed25519.PrivateKey:
		return keyOf(private), nil
	case *ed25519.PrivateKey:
		return keyOf(*private), nil
	}
	return nil, errors.New("not an Ed25519 private key without a passphrase, in a PRIVATE KEY or OPENSSH PRIVATE KEY block")
}

// LoadKey is [ParseKey] for a file.
func LoadKey(path string) (*Key, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, err := ParseKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// LoadOrCreateKey is [LoadKey], but first saves a new key if there is no such file. Processes that
// start together get the same key.
func LoadOrCreateKey(path string) (*Key, error) {
	if key, err := LoadKey(path); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if err := GenerateKey().Save(path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return LoadKey(path)
}

// Save writes the key as PKCS #8 PEM to a new file that only its owner can read. It never replaces
// a file: that is an error that matches [fs.ErrExist].
func (k *Key) Save(path string) error {
	der, err := x509.MarshalPKCS8PrivateKey(k.private())
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return secretfile.Create(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

// Public returns the public key in base64, as registering an agent takes it.
func (k *Key) Public() string {
	return base64.StdEncoding.EncodeToString(k.private().Public().(ed25519.PublicKey))
}

func (k *Key) sign(challenge string) string {
	return base64.RawURLEncoding.EncodeToString(ed25519.Sign(k.private(), []byte(challenge)))
}
