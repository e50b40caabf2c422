package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/client"
)

type agentCommands struct {
	Create     agentCreate     `cmd:"" help:"Register an agent, with a new key that stays on this machine."`
	List       agentList       `cmd:"" default:"1" help:"List the organization's agents."`
	Deactivate agentDeactivate `cmd:"" help:"End an agent's tokens, and let it get no more."`
}

type agent struct {
	ID      string    `json:"agent_id"`
	Name    string    `json:"name"`
	Owner   string    `json:"owner"`
	Status  string    `json:"status"`
	Created time.Time `json:"created_at"`
}

func (g agent) columns() []string {
	return []string{"AGENT", g.ID, "STATUS", g.Status, "OWNER", g.Owner, "CREATED", when(g.Created), "NAME", g.Name}
}

type agentCreate struct {
	ID          string   `arg:"" help:"The agent's id, such as researcher."`
	Name        string   `help:"A name for people. The default is the id."`
	Description string   `help:"What the agent is for."`
	PublicKey   string   `placeholder:"KEY" help:"Register this Ed25519 public key, whose private half is elsewhere."`
	Grant       []string `placeholder:"TOOL" help:"Also grant these tools or patterns, as grant add does."`
	grantTerms
}

func (c agentCreate) Run(a *app) error {
	if c.ID = strings.TrimSpace(c.ID); c.ID == "" {
		return usagef("The agent's id is empty")
	} else if c.Grant == nil && c.grantTerms != (grantTerms{}) {
		return usagef("The terms of a grant need --grant")
	}
	if _, err := a.user(); err != nil {
		return err
	}
	wanted, err := c.entries(a, c.Grant)
	if err != nil {
		return err
	}
	made, err := c.register(a)
	if err != nil {
		return err
	}
	where := ""
	if c.PublicKey == "" {
		where = " Its key is in " + a.keyFile(c.ID)
	}
	if err := a.done(made.raw, "Created the agent %s.%s", c.ID, where); err != nil || wanted == nil {
		return err
	}
	granted, err := a.setGrant(c.ID, wanted)
	if err != nil {
		return fmt.Errorf("the agent has no tools yet, so use deeplinq grant add: %w", err)
	} else if a.JSON {
		return nil
	}
	return showGrant(a, granted)
}

// register saves the key first, so that no agent is left without one. A key that is already there
// is used again, and never replaced.
func (c agentCreate) register(a *app) (reply[agent], error) {
	file, fresh := a.keyFile(c.ID), false
	if c.PublicKey == "" {
		_, err := os.Stat(file)
		fresh = errors.Is(err, fs.ErrNotExist)
		key, err := client.LoadOrCreateKey(file)
		if err != nil {
			return reply[agent]{}, err
		}
		c.PublicKey = key.Public()
	}
	made, err := request[agent](a, http.MethodPost, "/api/v1/agents/", map[string]string{
		"agent_id": c.ID, "name": cmp.Or(c.Name, c.ID), "description": c.Description, "public_key": c.PublicKey,
	})
	if _, turnedDown := errors.AsType[*authz.Error](err); fresh && turnedDown && !errors.Is(err, authz.ErrUnavailable) {
		err = errors.Join(err, os.Remove(file))
	}
	return made, err
}

type agentList struct{}

func (agentList) Run(a *app) error {
	agents, err := pages[agent](a, "/api/v1/agents/?skip", "agents", "agent_id")
	if err != nil {
		return err
	}
	return list(a, agents, "There are no agents. Make one with: deeplinq agent create ID")
}

type agentDeactivate struct {
	ID string `arg:"" help:"The agent's id."`
}

func (c agentDeactivate) Run(a *app) error {
	r, err := request[agent](a, http.MethodDelete, client.Route("/api/v1/agents/{}", c.ID), nil)
	if err != nil {
		return err
	}
	return a.done(r.raw, "Deactivated %s.", r.view.ID)
}
