package ident

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"strings"

	"golang.org/x/crypto/ssh"
)

// ParsePublicKey reads an Ed25519 public key as base64, PEM or an OpenSSH line.
func ParsePublicKey(text string) (ed25519.PublicKey, error) {
	key, ok := parseAnyKey(strings.TrimSpace(text)).(ed25519.PublicKey)
	if !ok {
		return nil, errors.New("not an Ed25519 public key: give its 32 bytes in base64, a PEM PUBLIC KEY block or an ssh-ed25519 line")
	}
	return key, nil
}

// parseAnyKey returns nil for what it cannot read.
func parseAnyKey(text string) any {
	if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text)); err == nil {
		if key, ok := key.(ssh.CryptoPublicKey); ok {
			return key.CryptoPublicKey()
		}
	}
	der, _ := DecodeBase64(text)
	if block, _ := pem.Decode([]byte(text)); block != nil {
		der = block.Bytes
	} else if len(der) == ed25519.PublicKeySize {
		return ed25519.PublicKey(der)
	}
	key, _ := x509.ParsePKIXPublicKey(der)
	return key
}
