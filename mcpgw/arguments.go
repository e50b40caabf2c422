package mcpgw

import (
	"fmt"
	"strings"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/internal/jsonx"
	"github.com/deeplinq/deeplinq/mcpgw/scan"
)

const (
	// maxRequest bounds a request's body, and the arguments of a call made in process.
	maxRequest  = 1 << 20
	maxStepName = 256
)

func (c *call) invalid(argument string, cause any) (authz.Decision, bool) {
	return authz.Decision{Reason: authz.InvalidArguments, Permission: c.entry.tool.Permission, Argument: argument, Detail: fmt.Sprint("Invalid arguments: ", cause)}, false
}

// prepareArguments parses the arguments strictly, applies aliases and defaults, and validates
// them. From here on c.arguments does not change.
func (c *call) prepareArguments() (refusal authz.Decision, ok bool) {
	if len(c.arguments) > maxRequest || len(c.step) > maxStepName {
		return c.invalid("", fmt.Sprintf("arguments may have %d bytes, and an idempotency key %d", maxRequest, maxStepName))
	}
	parsed, err := jsonx.ParseObject(c.arguments)
	if err != nil {
		return c.invalid("", err)
	}
	if len(parsed) == 0 {
		c.arguments = []byte("{}")
	}
	tool := c.entry.compiled()
	if c.needsRewriting(parsed, tool) {
		if c.arguments, err = c.rewrite(tool); err == nil {
			parsed, err = jsonx.ParseObject(c.arguments)
		}
		if err != nil {
			return c.invalid("", err)
		}
	}
	if tool.schema != nil {
		if v := tool.schema.Validate(parsed); v != nil {
			return c.invalid(v.Path, v)
		}
	}
	return refusal, true
}

func (c *call) needsRewriting(parsed map[string]any, tool *compiledTool) bool {
	for alias := range c.entry.tool.Aliases {
		if _, used := parsed[alias]; used {
			return true
		}
	}
	for _, d := range tool.defaults {
		if _, given := parsed[d.Name]; !given {
			return true
		}
	}
	return false
}

// rewrite returns the arguments under their declared names, with the missing defaults added. If it
// fails, it returns them as they were.
func (c *call) rewrite(tool *compiledTool) ([]byte, error) {
	out, given := []byte("{"), map[string]string{}
	err := jsonx.Members(c.arguments, func(raw, value []byte) error {
		name := string(raw)
		if declared, ok := c.entry.tool.Aliases[name]; ok {
			name = declared
		}
		if other, twice := given[name]; twice {
			return fmt.Errorf("%q and %q name the same argument", other, raw)
		}
		given[name], out = string(raw), jsonx.AppendMember(out, name, value)
		return nil
	})
	if err != nil {
		return c.arguments, err
	}
	for _, d := range tool.defaults {
		if _, ok := given[d.Name]; !ok {
			out = jsonx.AppendMember(out, d.Name, d.Value)
		}
	}
	return append(out, '}'), nil
}

// scanArguments looks for injected instructions and for masks, in the arguments and in whatever
// else the caller sends on, such as its answers to a request for input.
func (c *call) scanArguments() (refusal authz.Decision, ok bool) {
	refusal.Permission = c.entry.tool.Permission
	for _, text := range [...][]byte{c.arguments, c.relay.Params} {
		if text == nil {
			continue
		}
		report, err := scan.Arguments(text)
		if err != nil {
			return c.invalid("", err)
		}
		if report.Injection != nil && c.entry.injection != InjectionOff {
			if c.finding = report.Injection; c.entry.injection != InjectionFlag {
				refusal.Reason, refusal.Detail = authz.PromptInjection, "Prompt injection detected in tool arguments"
				refusal.Rule, refusal.Argument = c.finding.Family, strings.Join(c.finding.Fields, ", ")
				return refusal, false
			}
		}
		if report.MaskField != "" {
			refusal.Reason, refusal.Argument = authz.MaskedArgument, report.MaskField
			refusal.Detail = fmt.Sprintf("The argument %s contains a mask in place of real data, and sending it could overwrite that data. "+
				"Leave the masked text out, or ask an admin to add %q to exempt_pii in the scanner settings of the tool that it came from.",
				report.MaskField, report.MaskKind.String())
			return refusal, false
		}
	}
	return refusal, true
}
