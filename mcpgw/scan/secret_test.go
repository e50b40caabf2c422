package scan_test

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

var awkwardSecrets = []string{"plain-token-0123", `a/b+c=="q" \n&<é😀>%41`, "???>>>~~~???>>>", "no", "two words"}

func TestSecretsInEveryEscaping(t *testing.T) {
	for _, secret := range awkwardSecrets {
		m := scan.Masker{Exempt: scan.All, Secrets: []string{"", secret}}
		var percent strings.Builder
		for _, c := range []byte(secret) {
			fmt.Fprintf(&percent, "%%%02x", c)
		}
		for _, form := range []string{secret, url.QueryEscape(secret), url.PathEscape(secret), url.QueryEscape(url.PathEscape(secret)), percent.String()} {
			for level := range 5 {
				assert.Equal(t, "x=[KEY REDACTED];", maskAtLevel(t, m, "x="+form+";", level), "%s at level %d", form, level)
			}
		}
	}
}

func TestSecretsInJSON(t *testing.T) {
	m := scan.Masker{Secrets: []string{"s3/é😀", "73914628", "nonce-1"}}
	for src, want := range map[string]string{
		`{"\u00733\/\u00e9\ud83d\ude00":1}`: `{"[KEY REDACTED]":1}`,
		`[73914628,-173914628.5,1]`:         `["[KEY REDACTED]","[KEY REDACTED]",1]`,
		`"{\"pin\":173914628}"`:             `"{\"pin\":\"[KEY REDACTED]\"}"`,
		`"a\nonce-1"`:                       `"a[KEY REDACTED]"`,
		`"nonce-1@example.com"`:             `"[EMAIL REDACTED]"`,
	} {
		assert.Equal(t, want, maskJSON(t, m, src))
	}
}

func TestSecretsInBase64(t *testing.T) {
	for _, secret := range awkwardSecrets[:3] {
		m := scan.Masker{Exempt: scan.All, Secrets: []string{secret}}
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
			for shift := range 6 {
				text := encoding.EncodeToString([]byte("user::"[:shift] + secret + "!"))
				for _, form := range []string{text, url.QueryEscape(text), text[:12] + "\r\n" + text[12:]} {
					for level := range 3 {
						assert.Regexp(t, `^\w{0,8}\[KEY REDACTED\][\w=%]{0,10}$`, maskAtLevel(t, m, form, level))
					}
				}
			}
		}
	}
}
