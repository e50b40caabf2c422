// Package caveat reads and writes delegation tokens: libmacaroons v1 macaroons in unpadded
// base64url, whose caveats are "name = value".
package caveat

import (
	"bytes"
	"encoding/base64"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"gopkg.in/macaroon.v2"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/ident"
)

const (
	location   = "http://deeptrail-gateway"
	maxSize    = 8 << 10
	maxCaveats = 32
)

// A Set holds conditions. Each field that is not zero is one caveat.
type Set struct {
	Agent       string
	ExpiresAt   time.Time
	Permissions []authz.Permission
	Arguments   map[authz.Permission]stdjson.RawMessage
}

func (s Set) encode() (caveats []string, err error) {
	if s.Agent != "" {
		caveats = append(caveats, "agent = "+s.Agent)
	}
	if !s.ExpiresAt.IsZero() {
		caveats = append(caveats, "expires = "+s.ExpiresAt.UTC().Format(time.RFC3339Nano))
	}
	addJSON := func(name string, value any) {
		text, failure := json.Marshal(value, json.Deterministic(true))
		caveats, err = append(caveats, name+" = "+string(text)), errors.Join(err, failure)
	}
	if s.Permissions != nil {
		addJSON("permissions", s.Permissions)
	}
	if s.Arguments != nil {
		addJSON("arguments", s.Arguments)
	}
	return caveats, err
}

// Parse reads one caveat into the one field of a Set that it names. Any other is an error.
func Parse(caveat string) (s Set, err error) {
	name, value, _ := strings.Cut(caveat, "=")
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	switch name {
	case "agent":
		s.Agent = value
	case "expires":
		s.ExpiresAt, err = time.Parse(time.RFC3339, value)
	case "permissions":
		err = json.Unmarshal([]byte(value), &s.Permissions)
	case "arguments":
		err = json.Unmarshal([]byte(value), &s.Arguments)
	default:
		return Set{}, fmt.Errorf("unknown caveat %.64q: use agent, expires, permissions or arguments", name)
	}
	if err != nil || s.Agent == "" && s.ExpiresAt.IsZero() && s.Permissions == nil && s.Arguments == nil {
		return Set{}, fmt.Errorf("the %s caveat is malformed: expires takes an RFC 3339 time, permissions a JSON array and arguments a JSON object", name)
	}
	return s, nil
}

// New returns the token of a delegation.
func New(key []byte, id string, s Set) (string, error) {
	m, err := macaroon.New(key, []byte(id), location, macaroon.V1)
	if err != nil {
		return "", err
	}
	return add(m, s)
}

// Add returns token with more caveats. It needs no key.
func Add(token string, s Set) (string, error) {
	m, err := decode(token)
	if err != nil {
		return "", err
	}
	return add(m, s)
}

func add(m *macaroon.Macaroon, s Set) (string, error) {
	caveats, err := s.encode()
	if err != nil {
		return "", err
	}
	for _, caveat := range caveats {
		if err := m.AddFirstPartyCaveat([]byte(caveat)); err != nil {
			return "", err
		}
	}
	raw, err := m.MarshalBinary()
	if err != nil {
		return "", err
	}
	return base64.RawURLEncoding.EncodeToString(raw), checkSize(raw, m)
}

func checkSize(raw []byte, m *macaroon.Macaroon) error {
	if len(raw) > maxSize || len(m.Caveats()) > maxCaveats {
		return fmt.Errorf("a delegation token holds at most %d caveats and %d bytes", maxCaveats, maxSize)
	}
	return nil
}

// Verify checks a token's signature under the key for its id, and returns its caveats unparsed.
func Verify(token string, keyFor func(id string) []byte) (id string, caveats []string, err error) {
	m, err := decode(token)
	if err != nil {
		return "", nil, err
	}
	id = string(m.Id())
	if caveats, err = m.VerifySignature(keyFor(id), nil); err != nil {
		return "", nil, errors.New("the delegation token's signature does not match")
	}
	return id, caveats, nil
}

func decode(token string) (*macaroon.Macaroon, error) {
	errMalformed := errors.New("the delegation token is not a version 1 macaroon from this service")
	raw, err := ident.DecodeBase64(token)
	if err != nil {
		return nil, errMalformed
	}
	var m macaroon.Macaroon
	if len(raw) <= maxSize && m.UnmarshalBinary(raw) != nil {
		return nil, errMalformed
	}
	if err := checkSize(raw, &m); err != nil {
		return nil, err
	}
	// The signature covers neither locations nor trailing bytes, and a token has one spelling.
	again, err := m.MarshalBinary()
	if err != nil || !bytes.Equal(again, raw) || m.Version() != macaroon.V1 || m.Location() != location {
		return nil, errMalformed
	}
	for _, c := range m.Caveats() {
		if c.Location != "" || c.VerificationId != nil {
			return nil, errors.New("third-party caveats are not supported")
		}
	}
	return &m, nil
}
