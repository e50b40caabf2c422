package ident_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/deeplinq/deeplinq/internal/ident"
)

func TestPublicKeysAsPeoplePasteThem(t *testing.T) {
	key := ed25519.PublicKey(bytes.Repeat([]byte{0xfb, 0xff}, 16)) // differs in the two base64 alphabets
	der, err := x509.MarshalPKIXPublicKey(key)
	require.NoError(t, err)
	line, err := ssh.NewPublicKey(key)
	require.NoError(t, err)
	for _, text := range []string{
		base64.StdEncoding.EncodeToString(key), base64.RawStdEncoding.EncodeToString(key), base64.URLEncoding.EncodeToString(key),
		" " + base64.RawURLEncoding.EncodeToString(key) + "\r\n", base64.StdEncoding.EncodeToString(der),
		string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})), string(ssh.MarshalAuthorizedKey(line)),
	} {
		got, err := ident.ParsePublicKey(text)
		require.NoError(t, err, text)
		assert.Equal(t, key, got)
	}
	private := base64.StdEncoding.EncodeToString(ed25519.NewKeyFromSeed(key))
	for _, text := range []string{"", "not base64!", base64.StdEncoding.EncodeToString(key[1:]), private} {
		_, err := ident.ParsePublicKey(text)
		require.ErrorContains(t, err, "not an Ed25519 public key")
		assert.NotContains(t, err.Error(), private)
	}
}
