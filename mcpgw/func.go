package mcpgw

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/mcpwire"
)

// A FuncTool is a Go function made into a tool by [Func].
type FuncTool struct {
	backend string
	tool    Tool
	call    func(context.Context, json.RawMessage) (json.RawMessage, error)
	err     error
}

// Func makes a tool named "backend.tool" from a function. Its permission is "backend:tools:tool".
//
// The input schema comes from In, a struct: a field is required unless its json tag says omitempty
// or omitzero, and its jsonschema tag describes it. A string result is returned as text, and any
// other as JSON. The text of an error is shown to the agent, masked. The function finds its caller
// with [authz.PrincipalFrom]. A mistake in the name or the type is reported when the tool is listed,
// at start-up.
func Func[In, Out any](name, description string, fn func(context.Context, In) (Out, error)) FuncTool {
	t := FuncTool{tool: Tool{Description: description}}
	t.backend, t.tool.Name, _ = strings.Cut(name, ".")
	schema, err := jsonschema.For[In](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		// JSON does not write these as their underlying types.
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[json.Number]():     {Type: "number"},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
	}})
	switch {
	case err != nil:
	case fn == nil:
		err = errors.New("its function is nil")
	case t.tool.Name == "":
		err = errors.New("a tool is named backend.tool, such as crm.create_note")
	case schema.Type != "object":
		err = errors.New("its argument type must be a struct")
	default:
		t.tool.InputSchema, err = json.Marshal(schema)
	}
	if err != nil {
		t.err = fmt.Errorf("tool %s: %w", name, err)
	}
	t.call = func(ctx context.Context, arguments json.RawMessage) (json.RawMessage, error) {
		var in In
		if err := mcpwire.Unmarshal(arguments, &in); err != nil {
			return nil, fmt.Errorf("invalid arguments: %w", err)
		}
		out, err := fn(ctx, in)
		return funcResult(ctx, out, err)
	}
	return t
}

func funcResult(ctx context.Context, out any, err error) (json.RawMessage, error) {
	if err != nil {
		if ctx.Err() != nil || errors.Is(err, ErrOutcomeUnknown) {
			return nil, err
		}
		// The function ran and answered, so its step is finished.
		return ErrorResult(err.Error()), nil
	}
	if text, ok := out.(string); ok {
		return TextResult(text), nil
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(out); err != nil {
		return funcResult(ctx, nil, fmt.Errorf("the tool ran, but its result cannot be written as JSON: %w", err))
	}
	return TextResult(strings.TrimSuffix(text.String(), "\n")), nil
}

// ReadOnly returns the tool marked as one that changes nothing, which saves each call a disk sync.
func (t FuncTool) ReadOnly() FuncTool {
	t.tool.ReadOnly = true
	return t
}

// Idempotent returns the tool marked as one that is safe to run twice.
func (t FuncTool) Idempotent() FuncTool {
	t.tool.Idempotent = true
	return t
}

// Needs returns the tool under a permission of your choosing, such as "crm:notes:create".
func (t FuncTool) Needs(p authz.Permission) FuncTool {
	t.tool.Permission = p
	return t
}

// FuncBackends groups tools into one backend for each prefix.
func FuncBackends(tools ...FuncTool) []ToolBackend {
	var backends []ToolBackend
	byName := map[string]*funcBackend{}
	for _, t := range tools {
		if byName[t.backend] == nil {
			byName[t.backend] = new(funcBackend)
			backends = append(backends, byName[t.backend])
		}
		*byName[t.backend] = append(*byName[t.backend], t)
	}
	return backends
}

type funcBackend []FuncTool

func (b funcBackend) Name() string { return b[0].backend }

func (b funcBackend) Tools(context.Context) (tools []Tool, err error) {
	for _, t := range b {
		tools, err = append(tools, t.tool), errors.Join(err, t.err)
	}
	return tools, err
}

func (b funcBackend) Call(ctx context.Context, call *Call) (json.RawMessage, error) {
	i := slices.IndexFunc(b, func(t FuncTool) bool { return t.tool.Name == call.Tool })
	if i < 0 {
		return nil, fmt.Errorf("%s has no tool %q", b.Name(), call.Tool)
	}
	return b[i].call(ctx, call.Arguments)
}
