package scan_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

func quote(s string) string {
	b, _ := json.Marshal(s) // a string always marshals
	return string(b)
}

func maskJSON(t testing.TB, m scan.Masker, src string) string {
	t.Helper()
	out, err := m.JSON(nil, []byte(src))
	require.NoError(t, err)
	return string(out)
}

// maskAtLevel masks text as it arrives inside so many JSON strings.
func maskAtLevel(t testing.TB, m scan.Masker, text string, level int) string {
	t.Helper()
	if level == 0 {
		return m.Text(text)
	}
	for range level {
		text = quote(text)
	}
	text = maskJSON(t, m, text)
	for range level {
		require.NoError(t, json.Unmarshal([]byte(text), &text), text)
	}
	return text
}

// checkMasks takes texts in which «» encloses what must become mask, and tries
// each as it is and inside one to three JSON strings.
func checkMasks(t *testing.T, mask string, cases ...string) {
	t.Helper()
	for _, marked := range cases {
		var text, want string
		for i, part := range strings.Split(strings.ReplaceAll(marked, "»", "«"), "«") {
			if text += part; i%2 == 1 {
				part = mask
			}
			want += part
		}
		for level := range 4 {
			if !assert.Equal(t, want, maskAtLevel(t, scan.Masker{}, text, level), "level %d", level) {
				break
			}
		}
	}
}

func TestEmails(t *testing.T) {
	checkMasks(t, "[EMAIL REDACTED]",
		"«ada@example.com»", "Write to «ada.l+tag@mail.example.co.uk».", "Ada <«ada@example.com»>, «b@x.io»;«c@x.io»",
		"line\n«nora@example.com»\t«tom@example.com»\r\n", "'«o'brien@example.ie»'", "«ADA@EXAMPLE.COM»",
		"«josé.müller@bücher.de»", "«иван@пример.рф»", "请联系«li@example.cn»获取", "«ada＠example.com»", "«ada@\u200bexample.com»",
		"<mailto:«ada@example.com»|«ada@example.com»>", "https://x.test/?q=to%3A«ada%40example.com»&n=1",
		"«12345@163.com»", "«4155550123@txt.example.com»", "«ada@example.com»--she said", "«a@example.xn--p1ai»",
	)
}

func TestPhones(t *testing.T) {
	checkMasks(t, "[PHONE REDACTED]",
		"«415-555-0123»", "«(415) 555-0123».", "«(415)555-0123x42»", "«415.555.0123 ext. 7»", "«1-800-555-0199»", "«415 555 0123»",
		"«555-123-4567»", "(«415-555-0123»)", "«+14155550123»", "«+1 (415) 555-0123» 24 hours", "«415-555-0123» 24 hours",
		"«001-415-555-0123»", "«+44 20 7946 0958»", "«+44 (0)20 7946 0958»", "«(+44) 20 7946 0958»", "«020 7946 0958»",
		"«+49 30 901820»", "«030/9018200»", "«01 99 00 12 34»", "«01.99.00.12.34»", "«+91 98765 43210»", "«(11) 91234-5678»",
		"«+55 (011) 3123 4567»", "«+81 3-1234-5678»", "«0044 20 7946 0958»", "«+47 21 23 45 67»", "«+7 (495) 123-45-67»",
		"«415-555-0123»/«415-555-0124»", "«415-555-0123» «415-555-0124»", "Suite 330 «415-555-0123»", "\n«415-555-0123»\n",
		"«415‑555‑0123»", "«+33\u00a01\u00a099\u00a000\u00a012\u00a034»", "«４１５-５５５-０１２３»", "2024-01-15 «415-555-0123»",
		"tel:«+14155550123»", "Tel.«555-0123»", "call me on «4155550123»", "My number is «612 345 678»", "«4155550123» (mobile)",
		"«612 345 678»-Fax", "电话：«13812345678»", "Call any time: «415-555-0123»", "«+441632960544» 12 Main St",
		`{"phone":"«4155550123»"}`, `{"mobilePhoneNumber": "«4155550123»", "count": "4155550123"}`,
		`{"phone":{"number":"«4155550123»"}}`, `{"type":"mobile","value":"«4155550123»"}`,
		`{"phones":[`+strings.Repeat(`"«4155550123»",`, 30)+`"«4155550124»"]}`,
	)
}

func TestSSNs(t *testing.T) {
	checkMasks(t, "[SSN REDACTED]", "«123-45-6789»", "It is «987-65-4321».", "«123 45 6789»", "SSN: «123456789»",
		"social security number «123.45.6789»", `{"ssn":"«123456789»"}`, "SSN-«123-45-6789»")
}

func TestCards(t *testing.T) {
	checkMasks(t, "[CC REDACTED]",
		"«4111 1111 1111 1111»", "«4111-1111-1111-1111»", "«4111111111111111»", "«4222222222222»", "«5555555555554444»",
		"«2223003122003222»", "«3782 822463 10005»", "«3056-930902-5904»", "«6011111111111117»", "«3530111333300000»",
		"«6205 5000 0000 0000 004»", "«4111 1111 1111 1111» 12/29 123", "ada,«4111111111111111»,12/29", "2 «4111 1111 1111 1111»",
		"card «9999999999999995»", `{"note":"«4111111111111111»"}`,
	)
}

func TestKeys(t *testing.T) {
	// The keys are assembled here so that no secret scanner takes them for real.
	random := strings.Repeat("a1B2c3D4e5", 4)
	pem := "-----BEGIN RSA PRIV" + "ATE KEY-----\n" + random + "\n" + random + "=="
	var cases []string
	for _, prefix := range strings.Fields("sk- sk-proj- sk-ant-api03- sk_live_ ghp_ github_pat_ glpat- xoxb-12-34- AIza ya29. ntn_ secret_ npm_ hf_ SG." + random + ".") {
		cases = append(cases, "«"+prefix+random+"»", "use\n«"+prefix+random+"».", "https://x.test/«"+prefix+random+"»/a")
	}
	checkMasks(t, "[KEY REDACTED]", append(cases,
		"id=«AKIA"+"IOSFODNN7EXAMPLE»", "«eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0."+random+"».",
		"«"+pem+"\n-----END RSA PRIVATE KEY-----»\nnext", "«"+pem+"» (cut short)",
		"Authorization: Bearer «"+random+"»", "Authorization: Basic «"+random+"==»", "API_KEY=«"+random+"»\nA=1",
		`{"clientSecret":"«`+random+`/x+y»"}`, "postgres://app:«hunter2»@db.example.com/app",
	)...)
}

func TestLookalikesAreLeftAlone(t *testing.T) {
	checkMasks(t, "",
		"node-id=2006-14129", "1712345678.123456", "550e8400-e29b-41d4-a716-446655440000", "00000000-0000-4000-8000-000000000000",
		"2024-01-15", "2024-01-15T10:30:00.123456+01:00", "call on 2024-01-15 10:30", "call on 01.02.2024", "01/02/2024 10",
		"4111 1111 1111 1112", "order 4111111111111111", "https://x.test/p/4111111111111111", "000-12-3456", "123456789", "4155550123",
		"192.168.100.200", "call 10.120.130.140", "+37.4224764, -122.0842499", "02134-1234", "1 234 567 890", "$4155550123",
		"978-0-306-40615-7", "0-306-40615-2", "DE89 3704 0044 0532 0130 00", "GB29 NWBK 6016 1331 9268 19", "INV-415-555-0123",
		"order number 415-555-0123", "1234567 calls", "move my savings to 123456789", "@@ -132,7 +132,7 @@", "100 200 3000",
		`{"phone":null,"created":"1712345678"}`, `{"phone_id":"4155550123"}`, `{"call_started":"1712345678"}`, `{"total":4111111111111111}`,
		`{"type":"message","text":"1712345678"}`, `{"ts":"1712345678.123456"}`, "the call ended at 1712345678123",
		"git@github.com:octo/repo.git", "logo@2x.png", "react@18.2.0", "pkg@1.0.0-rc.final", "@ada", "root@localhost",
		`{"iCalUID":"abc123@google.com"}`, "team1@group.calendar.google.com", "References: <a1@mail.example.com> <a2@mail.example.com>",
		`{"name":"Message-ID","value":"<a1@mail.example.com>"}`, "redacted@redacted.invalid",
		"da39a3ee5e6b4b0d3255bfef95601890afd80709", "sk-learn-getting-started-guide", "task-a1B2c3D4e5a1B2c3D4e5",
		"secret_scanning_push_protection_enabled_for_new_repositories", "api_key=YOUR_API_KEY_GOES_HERE",
		`{"nextPageToken":"a1B2c3D4e5a1B2c3D4e5"}`, `{"cursor":"dXNlcjphZGFAZXhhbXBsZS5jb20="}`, "-----BEGIN PRIVATE KEY----- starts a key",
	)
}

func TestMillisecondTimestampsAreLeftAlone(t *testing.T) {
	var stamps []string
	for i := range 1000 {
		stamps = append(stamps, fmt.Sprint(1712345678000+i))
	}
	checkMasks(t, "", strings.Join(stamps, " "), strings.Join(stamps, "\n"), `["`+strings.Join(stamps, `","`)+`"]`)
}

func TestJSON(t *testing.T) {
	for src, want := range map[string]string{
		` { "n" : 9007199254740993, "e":1E+2, "s":"\u00e9\/ a@x.io" } `: ` { "n" : 9007199254740993, "e":1E+2, "s":"\u00e9\/ [EMAIL REDACTED]" } `,
		`"\u003cada\u0040example\u002ecom\u003e"`:                       `"\u003c[EMAIL REDACTED]\u003e"`,
		`"\"ada\\u0040example.com\""`:                                   `"\"[EMAIL REDACTED]\""`,
		`"\u002B14155550123"`:                                           `"[PHONE REDACTED]"`,
		`{"phone":4155550123}`:                                          `{"phone":4155550123}`,
		`{"phone":{"number":"4155550123"},"id":"4155550123"}`:           `{"phone":{"number":"[PHONE REDACTED]"},"id":"4155550123"}`,
		`{"tel":["a b c d e f g h i","4155550123"]}`:                    `{"tel":["a b c d e f g h i","[PHONE REDACTED]"]}`,
		`{"a@x.io":1,"b@x.io":2}`:                                       `{"[EMAIL REDACTED]":1,"[EMAIL REDACTED]#2":2}`,
		`"{\"phone\": 4155550123,\"n\":1}"`:                             `"{\"phone\": \"[PHONE REDACTED]\",\"n\":1}"`,
		`"{\u0022phone\u0022:4155550123}"`:                              `"{\u0022phone\u0022:\"[PHONE REDACTED]\"}"`,
		`"[1,4111111111111111]"`:                                        `"[1,\"[CC REDACTED]\"]"`,
	} {
		assert.Equal(t, want, maskJSON(t, scan.Masker{}, src))
	}
}

func TestBadJSONFailsClosed(t *testing.T) {
	for _, src := range []string{"", `{"a":"a@x.io"`, `"a@x.io`, `{"a"}`, `[1,]`, `{,}`, `[}`, `01`, `1.`, `-`, `"\x"`, `"\u12"`, "\"\n\"", `1 2`, `nul`, "1\x00"} {
		out, err := scan.Masker{}.JSON([]byte("kept"), []byte(src))
		require.ErrorIs(t, err, scan.ErrMalformed, src)
		assert.Equal(t, "kept", string(out))
	}
	deep := strings.Repeat("[", scan.MaxDepth) + strings.Repeat("]", scan.MaxDepth)
	assert.Equal(t, deep, maskJSON(t, scan.Masker{}, deep))
	_, err := scan.Masker{}.JSON(nil, []byte("["+deep+"]"))
	assert.ErrorIs(t, err, scan.ErrTooDeep)
}

func TestExempt(t *testing.T) {
	values := map[scan.Kind]string{
		scan.Email: "ada@example.com", scan.Phone: "415-555-0123", scan.SSN: "123-45-6789",
		scan.Card: "4111 1111 1111 1111", scan.Key: "ghp_" + strings.Repeat("a1B2", 9),
	}
	for exempt := range scan.All + 1 {
		for kind, value := range values {
			assert.Equal(t, exempt&kind != 0, scan.Masker{Exempt: exempt}.Text(value) == value, "%v with %v exempt", kind, exempt)
		}
	}
}

func TestKind(t *testing.T) {
	var all scan.Kind
	for _, name := range append(scan.All.Names(), " CC ") {
		kind, err := scan.ParseKind(name)
		require.NoError(t, err)
		all |= kind
	}
	assert.Equal(t, scan.All, all)
	assert.Equal(t, "email,card", (scan.Card | scan.Email).String())
	assert.Equal(t, "none", scan.Kind(0).String())
	_, err := scan.ParseKind("iban")
	assert.ErrorContains(t, err, "email, phone, ssn, card, key")
}
