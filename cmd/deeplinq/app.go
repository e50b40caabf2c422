package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/internal/secretfile"
)

const (
	defaultServer = "http://127.0.0.1:8000"
	// requestTimeout is above the longest that the control plane waits for an external server.
	requestTimeout = 2 * time.Minute
)

// An app is the flags that all commands share, and what the commands work with.
type app struct {
	URL       string `env:"DEEPLINQ_URL" placeholder:"URL" help:"The control plane. The default is that of the last login, or ${server}."`
	Home      string `env:"DEEPLINQ_HOME" placeholder:"DIR" help:"Where tokens and keys are kept. The default is deeplinq in your config directory."`
	AllowHTTP bool   `name:"allow-http" help:"Send tokens unencrypted to other hosts than this one."`
	JSON      bool   `help:"Print JSON."`

	ctx context.Context
	// writeErr is the first failure to write to standard output.
	writeErr error
}

// locate settles Home and URL.
func (a *app) locate() error {
	if a.Home == "" {
		dir, err := os.UserConfigDir()
		if err != nil {
			return usagef("%v: give --home", err)
		}
		a.Home = filepath.Join(dir, "deeplinq")
	}
	last, err := os.ReadFile(a.lastServerFile())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	a.URL = strings.TrimRight(cmp.Or(strings.TrimSpace(a.URL), strings.TrimSpace(string(last)), defaultServer), "/")
	if _, err := client.NewUser(a.userConfig("")); err != nil {
		return usagef("%v", err)
	}
	if u, err := url.Parse(a.URL); err == nil {
		u.Host = strings.ToLower(u.Host)
		a.URL = u.String()
	}
	return nil
}

func (a *app) lastServerFile() string { return filepath.Join(a.Home, "url") }

// serverDir holds one server's token and keys, so that no other server is ever sent them.
func (a *app) serverDir() string {
	sum := sha256.Sum256([]byte(a.URL))
	return filepath.Join(a.Home, fmt.Sprintf("server-%x", sum[:12]))
}

func (a *app) tokenFile() string { return filepath.Join(a.serverDir(), "token") }

func (a *app) keyFile(agent string) string {
	return filepath.Join(a.serverDir(), url.QueryEscape(agent)+".key")
}

// save replaces a file, at once, with one that only its owner can read.
func save(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	fresh := path + "." + rand.Text()
	if err := secretfile.Create(fresh, []byte(text+"\n")); err != nil {
		return err
	}
	defer os.Remove(fresh)
	return os.Rename(fresh, path)
}

func (a *app) userConfig(token string) client.UserConfig {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout, transport.DisableKeepAlives = requestTimeout, true
	return client.UserConfig{URL: a.URL, AllowHTTP: a.AllowHTTP, Token: token, Transport: transport}
}

func (a *app) user() (*client.User, error) {
	token, err := os.ReadFile(a.tokenFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &failure{exitSignedOut, "You are not signed in to " + a.URL + ": run deeplinq login"}
	} else if err != nil {
		return nil, err
	}
	return client.NewUser(a.userConfig(string(token)))
}

// sessionError adds the remedy to the error of a session that has ended.
func sessionError(err error) error {
	if errors.Is(err, authz.ErrUnauthenticated) {
		return fmt.Errorf("%w: run deeplinq login", err)
	}
	return err
}

// A reply is the server's JSON, which --json prints, and the part of it that is shown otherwise.
type reply[T any] struct {
	raw  jsontext.Value
	view T
}

func decode[T any](raw []byte) (r reply[T], err error) {
	r.raw = raw
	return r, json.Unmarshal(raw, &r.view)
}

// send makes a request as the signed-in user.
func (a *app) send(method, path string, in, out any) error {
	user, err := a.user()
	if err != nil {
		return err
	}
	return sessionError(user.Do(a.ctx, method, path, in, out))
}

// request is send for a reply that is to be shown. With a member's name, it keeps only that member.
func request[T any](a *app, method, path string, in any, member ...string) (reply[T], error) {
	var raw jsontext.Value
	if err := a.send(method, path, in, &raw); err != nil {
		return reply[T]{}, err
	}
	return decode[T](jsonx.Get(raw, member...))
}

// pages reads a whole list. path ends in the name of the parameter that skips items, and id names
// the member that tells an item which a new one has pushed onto the next page.
func pages[T any](a *app, path, member, id string) (reply[[]T], error) {
	var all []jsontext.Value
	seen := map[string]bool{}
	for offset := 0; ; {
		page, err := request[[]jsontext.Value](a, http.MethodGet, path+"="+strconv.Itoa(offset)+"&limit=100", nil, member)
		if err != nil {
			return reply[[]T]{}, err
		}
		for _, item := range page.view {
			if key := string(jsonx.Get(item, id)); !seen[key] {
				seen[key], all = true, append(all, item)
			}
		}
		if offset += len(page.view); len(page.view) < 100 {
			break
		}
	}
	raw, err := json.Marshal(all)
	if err != nil {
		return reply[[]T]{}, err
	}
	return decode[[]T](raw)
}

// query encodes names and values, without those whose value is empty.
func query(pairs ...string) url.Values {
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if value := strings.TrimSpace(pairs[i+1]); value != "" {
			values.Set(pairs[i], value)
		}
	}
	return values
}
