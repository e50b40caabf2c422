package httpx

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// nullIsAbsent makes raw members like all others, which null leaves unset.
var nullIsAbsent = json.WithUnmarshalers(json.UnmarshalFunc(func(text []byte, raw *stdjson.RawMessage) error {
	if *raw = nil; string(text) != "null" {
		*raw = slices.Clone(text)
	}
	return nil
}))

// Decode reads JSON that a person wrote into v, and refuses names that v lacks. Its error says
// where the fault is, and quotes no value, since that may be a secret.
func Decode(text []byte, v any) error {
	err := json.Unmarshal(text, v, json.RejectUnknownMembers(true), nullIsAbsent)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		line := 1 + strings.Count(string(text[:min(int(syntax.ByteOffset), len(text))]), "\n")
		return fmt.Errorf("line %d: %w", line, syntax.Err)
	}
	misfit, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	where := strings.Join(slices.Collect(misfit.JSONPointer.Tokens()), ".")
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Errorf("%.100q is not a known name (case matters)", where)
	case misfit.GoType == nil:
		return fmt.Errorf("%.100q is not valid", where)
	case reflect.PointerTo(misfit.GoType).Implements(reflect.TypeFor[interface{ UnmarshalText([]byte) error }]()):
		return fmt.Errorf("%.100q is not one of the forms that it takes", where)
	case where == "":
		return fmt.Errorf("expected %s", kindOf(misfit.GoType))
	}
	return fmt.Errorf("%.100q must be %s", where, kindOf(misfit.GoType))
}

func kindOf(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "an object"
	case reflect.Int, reflect.Int64:
		return "a whole number of at most 18 digits"
	}
	return "a number within range"
}
