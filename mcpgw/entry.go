package mcpgw

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

// An entry is something that a permission lets an agent call: a tool, a prompt, or one server's
// resources.
type entry struct {
	source *Source
	tool   *Tool
	// name is the one that audit events and approvals give it.
	name     string
	listedAs [2]string
	offer    authz.Offer
	version  string
	// idempotent says that a step whose outcome is unknown may run again.
	idempotent bool
	injection  InjectionMode
	exempt     scan.Kind

	// These are made on first use, since most of an organization's tools are never called.
	compiled func() *compiledTool
	listings func() [2][]byte
}

type compiledTool struct {
	schema    *jsonx.Schema // nil checks nothing
	schemaErr error
	defaults  []jsonx.Member
	shape     *scan.Shape
	headers   []mcp.ParamHeaderBinding
}

func newEntry(s *Source, t *Tool, name string) *entry {
	e := &entry{source: s, tool: t, name: name, offer: authz.Offer{Effect: authz.Allow}, idempotent: t.Idempotent}
	e.injection, e.exempt = s.Scan.settingsFor("")
	e.compiled, e.listings = sync.OnceValue(e.compile), sync.OnceValue(e.encode)
	if s.External != nil {
		e.offer.Binding, e.version = s.External.ServerID, s.External.ServerID
	}
	return e
}

func newTool(s *Source, t *Tool) *entry {
	e := newEntry(s, t, s.Name+"."+t.Name)
	// A prompt of the same name does not get the tool's own settings.
	e.injection, e.exempt = s.Scan.settingsFor(t.Name)
	if s.External == nil {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", t.Permission, t.Description, t.InputSchema))
		e.version, e.idempotent = hex.EncodeToString(sum[:]), t.Idempotent || t.ReadOnly
		return e
	}
	pin := s.External.Pins[t.Name]
	e.name = "mcp/" + s.Name + "/" + t.Name
	e.offer, e.version = pin.Offer, fmt.Sprintf("%s/%d/%s", e.version, pin.Offer.Revision, pin.Hash)
	return e
}

func newPrompt(s *Source, name string) *entry {
	t := &Tool{Name: name, Permission: authz.Permission("mcp-prompt:" + s.Name + ":" + name), Definition: s.External.Prompts[name], ReadOnly: true, Idempotent: true}
	return newEntry(s, t, "mcp-prompt/"+s.Name+"/"+name)
}

func newResources(s *Source) *entry {
	t := &Tool{Permission: authz.Permission("mcp-resource:" + s.Name + ":read"), ReadOnly: true, Idempotent: true}
	return newEntry(s, t, "mcp-resource/"+s.Name)
}

// check finds the mistakes in an operator's tool at start-up.
func (e *entry) check() error {
	t := e.tool
	if err := t.Permission.Validate(); err != nil {
		return err
	}
	if t.Permission.Service() != e.source.Name {
		return fmt.Errorf("its permission %s must start with %q", t.Permission, e.source.Name+":")
	}
	if err := e.compiled().schemaErr; err != nil {
		return fmt.Errorf("its input schema: %w", err)
	}
	if e.listings()[reference] == nil {
		return errors.New("its definition or output schema is not a JSON object")
	}
	return nil
}

func (e *entry) compile() *compiledTool {
	t := e.tool
	c := &compiledTool{shape: scan.CompileShape(t.OutputSchema)}
	if t.InputSchema == nil {
		return c
	}
	// What cannot be compiled in an upstream's schema is left for the upstream to check.
	c.schema, c.schemaErr = jsonx.Compile(t.InputSchema)
	c.headers = mcp.ExtractParamHeaderBindings(&mcp.Tool{RawInputSchema: t.InputSchema})
	// An external server gets the arguments as they were sent, and applies its own defaults.
	if properties := jsonx.Get(t.InputSchema, "properties"); properties != nil && e.source.External == nil {
		c.schemaErr = cmp.Or(c.schemaErr, jsonx.Members(properties, func(name, schema []byte) error {
			if value := jsonx.Get(schema, "default"); value != nil && string(value) != "null" {
				c.defaults = append(c.defaults, jsonx.Member{Name: string(name), Value: value})
			}
			return nil
		}))
	}
	return c
}

// encode returns the entry's definition as each dialect lists it, or nils if it is malformed.
func (e *entry) encode() (listings [2][]byte) {
	t := e.tool
	definition := []byte(t.Definition)
	if definition == nil {
		type annotations struct {
			ReadOnly   bool `json:"readOnlyHint"`
			Idempotent bool `json:"idempotentHint"`
		}
		var err error
		definition, err = json.Marshal(struct {
			Name         string             `json:"name"`
			Description  string             `json:"description"`
			InputSchema  stdjson.RawMessage `json:"inputSchema"`
			OutputSchema stdjson.RawMessage `json:"outputSchema,omitzero"`
			Annotations  annotations        `json:"annotations"`
		}{t.Name, t.Description, e.inputSchema(), t.OutputSchema, annotations{t.ReadOnly, e.idempotent}})
		if err != nil {
			return listings
		}
	}
	for dialect, name := range e.listedAs {
		listings[dialect], _ = jsonx.Set(definition, jsonx.Member{Name: "name", Value: jsonx.String(name)})
	}
	return listings
}

func (e *entry) inputSchema() stdjson.RawMessage {
	if e.tool.InputSchema == nil {
		return stdjson.RawMessage(`{"type":"object"}`)
	}
	return e.tool.InputSchema
}

// Validate returns an [authz.ErrInvalid] error if p has an unknown mode or kind.
func (p ScanPolicy) Validate() error {
	err := p.validate()
	for _, settings := range p.Tools {
		err = cmp.Or(err, settings.validate())
	}
	return err
}

func (s ScanSettings) validate() error {
	if m := s.Injection; m != "" && m != InjectionBlock && m != InjectionFlag && m != InjectionOff {
		return authz.Errorf(authz.ErrInvalid, "The injection setting must be block, flag or off, not %.64q", m)
	}
	for _, name := range s.ExemptPII {
		if _, err := scan.ParseKind(name); err != nil {
			return authz.Errorf(authz.ErrInvalid, "exempt_pii: %v", err)
		}
	}
	return nil
}

func (p ScanPolicy) settingsFor(tool string) (mode InjectionMode, exempt scan.Kind) {
	for _, s := range [...]ScanSettings{p.ScanSettings, p.Tools[tool]} {
		mode = cmp.Or(s.Injection, mode)
		for _, name := range s.ExemptPII {
			kind, _ := scan.ParseKind(name) // an unknown kind exempts nothing
			exempt |= kind
		}
	}
	return mode, exempt
}
