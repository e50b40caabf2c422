package registry

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
	"github.com/deeplinq/deeplinq/mcpgw/upstream"
)

// pinnedFields are the members of a tool's definition that its hash covers.
type pinnedFields struct {
	Name         string         `json:"name"`
	Title        string         `json:"title,omitzero"`
	Description  string         `json:"description,omitzero"`
	InputSchema  jsontext.Value `json:"inputSchema,omitzero"`
	OutputSchema jsontext.Value `json:"outputSchema,omitzero"`
	Annotations  jsontext.Value `json:"annotations,omitzero"`
}

var pinnedNames = []string{"name", "title", "description", "inputSchema", "outputSchema", "annotations"}

// A definition is a tool or prompt as the upstream listed it.
type definition struct {
	Name string             `json:"name"`
	Hash string             `json:"hash"`
	Raw  stdjson.RawMessage `json:"raw"`
	// Flag is what the injection scan found in it.
	Flag string `json:"flag,omitzero"`
}

// readFields returns the hashed members, with a null one left empty.
func readFields(raw []byte) (pinnedFields, error) {
	var f pinnedFields
	err := json.Unmarshal(raw, &f)
	for _, v := range []*jsontext.Value{&f.InputSchema, &f.OutputSchema, &f.Annotations} {
		if v.Kind() == 'n' {
			*v = nil
		}
	}
	return f, err
}

// hints reads the annotations that affect a call. Anything but true is false.
func (f pinnedFields) hints() (readOnly, idempotent bool) {
	_ = jsonx.Members(f.Annotations, func(name, value []byte) error { // no object, no hints
		switch string(name) {
		case "readOnlyHint":
			readOnly = string(value) == "true"
		case "idempotentHint":
			idempotent = string(value) == "true"
		}
		return nil
	})
	return readOnly, idempotent
}

func toolPermission(slug, tool string) authz.Permission {
	return authz.Permission("mcp:" + slug + ":" + tool)
}

func toolName(slug, tool string) string { return "mcp/" + slug + "/" + tool }

// readTool checks and hashes one listed tool.
func readTool(slug string, raw []byte) (definition, error) {
	f, err := readListed("mcp:"+slug+":", raw)
	if err != nil {
		return definition{}, err
	}
	if f.InputSchema != nil {
		if f.InputSchema.Kind() != '{' {
			return definition{}, errors.New("its inputSchema is not an object")
		}
		if _, err := upstream.CompileParamHeaders(f.InputSchema); err != nil {
			return definition{}, fmt.Errorf("its x-mcp-header annotations are invalid: %w", err)
		}
	}
	hashed, err := json.Marshal(f)
	if err != nil {
		return definition{}, err
	}
	return newDefinition(f.Name, raw, hashed)
}

// readPrompt is readTool for a prompt, whose hash covers all of it.
func readPrompt(slug string, raw []byte) (definition, error) {
	f, err := readListed("mcp-prompt:"+slug+":", raw)
	if err != nil {
		return definition{}, err
	}
	return newDefinition(f.Name, raw, slices.Clone(raw))
}

func readListed(permissionPrefix string, raw []byte) (pinnedFields, error) {
	f, err := readFields(raw)
	if err == nil {
		err = jsonx.Check(raw)
	}
	switch {
	case len(raw) > maxDefinitionBytes:
		return f, fmt.Errorf("its definition is larger than %d KiB", maxDefinitionBytes>>10)
	case err != nil:
		return f, fmt.Errorf("its definition is malformed: %w", err)
	case authz.Permission(permissionPrefix+f.Name).Validate() != nil:
		return f, errors.New("its name is empty, too long or not printable")
	}
	// A client that ignores case would read "Description", which no hash covers.
	return f, jsonx.Members(raw, func(name, _ []byte) error {
		for _, pinned := range pinnedNames {
			if string(name) != pinned && bytes.EqualFold(name, []byte(pinned)) {
				return fmt.Errorf("its member %q differs from %q only by case", name, pinned)
			}
		}
		return nil
	})
}

// newDefinition takes ownership of hashed.
func newDefinition(name string, raw []byte, hashed jsontext.Value) (definition, error) {
	if err := hashed.Canonicalize(jsontext.CanonicalizeRawInts(false), jsontext.CanonicalizeRawFloats(false)); err != nil {
		return definition{}, err
	}
	sum := sha256.Sum256(hashed)
	return definition{Name: name, Hash: hex.EncodeToString(sum[:]), Raw: raw, Flag: suspicion(raw)}, nil
}

// suspicion returns the injection scan's first finding in any string of a definition: a model
// reads the descriptions inside a schema just as it reads the tool's own.
func suspicion(raw []byte) string {
	d := jsonx.NewDecoder(raw)
	defer d.Release()
	for {
		token, err := d.ReadToken()
		if err != nil {
			return ""
		}
		if token.Kind() == '"' {
			if finding := scan.Injection(token.String()); finding != nil {
				return finding.Family
			}
		}
	}
}
