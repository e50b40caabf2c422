package main

import (
	"io"
	"net/http"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/deeplinq/deeplinq/client"
)

type secretCommands struct {
	Set    secretSet    `cmd:"" help:"Store or replace a secret, with a value from DEEPLINQ_SECRET, standard input or a prompt."`
	List   secretList   `cmd:"" default:"1" help:"List the secrets, without their values."`
	Get    secretGet    `cmd:"" help:"Print a secret's value. This is audited."`
	Delete secretDelete `cmd:"" help:"Delete a secret."`
}

type secretUse struct {
	Target string `json:"target_base_url,omitempty" placeholder:"URL" help:"The only place that the proxy sends it. Without this, it is sent nowhere."`
	Header string `json:"header,omitempty" help:"The header for the bare value. The default is Authorization: Bearer."`
}

type secret struct {
	Name     string    `json:"name"`
	Value    string    `json:"value"`
	Created  time.Time `json:"created_at"`
	Metadata secretUse `json:"metadata"`
}

func (s secret) columns() []string {
	return []string{"NAME", s.Name, "CREATED", when(s.Created), "TARGET", s.Metadata.Target, "HEADER", s.Metadata.Header}
}

type secretName struct {
	Name string `arg:"" help:"The secret's name."`
}

type secretSet struct {
	secretName
	secretUse
}

func (c secretSet) Run(a *app) error {
	value, err := a.secret(secretVariable, "Value of "+c.Name)
	if err != nil {
		return err
	}
	r, err := request[secret](a, http.MethodPost, "/api/v1/vault/store", struct {
		Name     string    `json:"name"`
		Value    string    `json:"value"`
		Metadata secretUse `json:"secret_metadata"`
	}{c.Name, value, c.secretUse})
	if err != nil {
		return err
	}
	return a.done(r.raw, "Stored %s.", c.Name)
}

type secretList struct{}

func (secretList) Run(a *app) error {
	r, err := request[[]secret](a, http.MethodGet, "/api/v1/vault/secrets", nil, "secrets")
	if err != nil {
		return err
	}
	return list(a, r, "There are no secrets. Store one with: deeplinq secret set NAME --target URL")
}

type secretGet struct{ secretName }

// Run gives a pipe or a file the exact value.
func (c secretGet) Run(a *app) error {
	r, err := request[secret](a, http.MethodGet, client.Route("/api/v1/vault/secrets/{}/value", c.Name), nil)
	switch {
	case err != nil:
	case a.JSON:
		err = a.printJSON(r.raw)
	case term.IsTerminal(int(os.Stdout.Fd())):
		a.block(r.view.Value)
	default:
		_, err = io.WriteString(a, r.view.Value)
	}
	return err
}

type secretDelete struct{ secretName }

func (c secretDelete) Run(a *app) error {
	r, err := request[secret](a, http.MethodDelete, client.Route("/api/v1/vault/secrets/{}", c.Name), nil)
	if err != nil {
		return err
	}
	return a.done(r.raw, "Deleted %s.", c.Name)
}
