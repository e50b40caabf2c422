// Package vaulttest checks that an implementation keeps the [vault.Vault] contract.
package vaulttest

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/deeplinq/deeplinq/vault"
)

// Run runs the suite. It calls open for an empty vault in each case.
func Run(t *testing.T, open func(*testing.T) vault.Vault) {
	for _, c := range []struct {
		name string
		run  func(subject)
	}{
		{"ValuesComeBackExactly", valuesComeBackExactly},
		{"ValuesAreCopied", valuesAreCopied},
		{"VersionsAreIndependent", versionsAreIndependent},
		{"MissingVersions", missingVersions},
		{"KeysAreSeparate", keysAreSeparate},
		{"ConcurrentUse", concurrentUse},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(subject{t, open(t), vault.Key{Org: "org", Kind: "kind", Name: "name"}}) })
	}
}

// A subject's methods report failures without stopping, so any goroutine may call them.
type subject struct {
	t     *testing.T
	vault vault.Vault
	key   vault.Key
}

func (s subject) put(value []byte) string {
	s.t.Helper()
	version, err := s.vault.Put(s.t.Context(), s.key, value)
	if err != nil || version == "" {
		s.t.Errorf("Put(%q) = %q, %v; want a version", s.key, version, err)
	}
	return version
}

func (s subject) delete(version string) {
	s.t.Helper()
	if err := s.vault.Delete(s.t.Context(), s.key, version); err != nil {
		s.t.Errorf("Delete(%q, %q) = %v", s.key, version, err)
	}
}

func (s subject) holds(version string, want []byte) []byte {
	s.t.Helper()
	got, err := s.vault.Get(s.t.Context(), s.key, version)
	if err != nil || !bytes.Equal(got, want) {
		s.t.Errorf("Get(%q, %q) = %.40q, %v; want %.40q", s.key, version, got, err, want)
	}
	return got
}

func (s subject) lacks(version string) {
	s.t.Helper()
	if got, err := s.vault.Get(s.t.Context(), s.key, version); !errors.Is(err, vault.ErrNotFound) {
		s.t.Errorf("Get(%q, %q) = %.40q, %v; want ErrNotFound", s.key, version, got, err)
	}
}

func valuesComeBackExactly(s subject) {
	for _, value := range [][]byte{{}, {0}, []byte(" text\n"), {0xff, 0xfe, 0}, bytes.Repeat([]byte("large"), 1<<14)} {
		s.holds(s.put(value), value)
	}
}

func valuesAreCopied(s subject) {
	value := []byte("value")
	version := s.put(value)
	clear(value)
	clear(s.holds(version, []byte("value")))
	s.holds(version, []byte("value"))
}

func versionsAreIndependent(s subject) {
	value := []byte("same")
	first, second := s.put(value), s.put(value)
	s.holds(first, value)
	s.delete(first)
	s.lacks(first)
	s.holds(second, value)

	s.delete(second)
	s.put(value) // must not bring a used version back
	s.lacks(first)
	s.lacks(second)
}

func missingVersions(s subject) {
	s.lacks("never-issued")
	version := s.put([]byte("value"))
	for _, other := range []string{"", "never-issued"} {
		s.lacks(other)
		s.delete(other)
	}
	s.holds(version, []byte("value"))
	s.delete(version)
	s.delete(version)
}

// keysAreSeparate uses keys that would collide if their parts were joined, folded or read as paths.
func keysAreSeparate(s subject) {
	keys := []vault.Key{
		{Org: "a", Kind: "b", Name: "c"}, {Org: "A", Kind: "b", Name: "c"}, {Org: "a", Kind: "x", Name: "c"},
		{Kind: "b", Name: "c"}, {Kind: "ab", Name: "c"},
		{Org: "a/b", Kind: "c", Name: "d"}, {Org: "a", Kind: "b", Name: "c/d"},
		{Org: "a:b", Kind: "c", Name: "d"}, {Org: "a", Kind: "b", Name: "c:d"},
		{Org: "a", Kind: "x", Name: "../b/c"}, {Org: "a", Kind: "b", Name: "ç ?#%2F"},
	}
	versions := make([]string, len(keys))
	for i, key := range keys {
		s.key = key
		versions[i] = s.put([]byte{byte(i)})
	}
	for i, key := range keys {
		s.key = key
		for _, version := range versions {
			if version != versions[i] { // versions need only be unique for one key
				s.lacks(version)
				s.delete(version)
			}
		}
		s.holds(versions[i], []byte{byte(i)})
		s.delete(versions[i])
	}
}

func concurrentUse(s subject) {
	var wg sync.WaitGroup
	versions := make([]string, 16)
	value := func(i int) []byte { return fmt.Append(nil, "value ", i) }
	for i := range versions {
		wg.Go(func() {
			old := s.put([]byte("old"))
			versions[i] = s.put(value(i))
			s.delete(old)
		})
	}
	wg.Wait()
	for i, version := range versions {
		s.holds(version, value(i))
	}
}
