package account

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"time"
	"unicode/utf8"

	"golang.org/x/crypto/argon2"
	"golang.org/x/text/unicode/norm"

	"github.com/deeplinq/deeplinq/authz"
)

const (
	minPassword = 8
	maxPassword = 1024

	// Argon2id at 19 MiB and two passes. Two hashes at a time bound its memory.
	hashMemory       = 19 << 10
	hashPasses       = 2
	hashSize         = 32
	concurrentHashes = 2
	maxHashWait      = 10 * time.Second
)

// A passwordHash keeps its parameters, so that stronger ones can follow.
type passwordHash struct {
	Memory uint32 `json:"memory"`
	Passes uint32 `json:"passes"`
	Salt   []byte `json:"salt"`
	Key    []byte `json:"key"`
}

func newHash() passwordHash {
	h := passwordHash{Memory: hashMemory, Passes: hashPasses, Salt: make([]byte, 16)}
	rand.Read(h.Salt)
	return h
}

// derive normalizes the password, since keyboards differ in how they compose accents.
func (h passwordHash) derive(password string) []byte {
	return argon2.IDKey(norm.NFC.Bytes([]byte(password)), h.Salt, h.Passes, h.Memory, 1, hashSize)
}

func (h passwordHash) matches(password string) bool {
	return subtle.ConstantTimeCompare(h.derive(password), h.Key) == 1
}

func checkPassword(password string) error {
	if utf8.RuneCountInString(password) < minPassword || len(password) > maxPassword {
		return authz.Errorf(authz.ErrInvalid, "password must have at least %d characters and at most %d bytes", minPassword, maxPassword)
	}
	return nil
}

func (s *Service) hash(ctx context.Context, password string) (h passwordHash, err error) {
	if err := checkPassword(password); err != nil {
		return h, err
	}
	h = newHash()
	err = s.whileHashing(ctx, func() error {
		h.Key = h.derive(password)
		return nil
	})
	return h, err
}

// whileHashing runs work in one of the few slots for hashing.
func (s *Service) whileHashing(ctx context.Context, work func() error) error {
	select {
	case s.hashing <- struct{}{}:
		defer func() { <-s.hashing }()
		return work()
	case <-time.After(maxHashWait):
		return authz.Errorf(authz.ErrThrottled, "Too many passwords are being checked; try again shortly")
	case <-ctx.Done():
		return ctx.Err()
	}
}
