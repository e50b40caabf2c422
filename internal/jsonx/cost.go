package jsonx

import "regexp/syntax"

// bytesPerStep is how many bytes one instruction of a pattern reads in the time of one step.
const bytesPerStep = 64

// A cost is the work, in steps, that a schema's own keywords take beyond visiting a value.
type cost struct {
	fixed   int
	perByte int  // the size of the programs that read a string
	deep    bool // whether the whole of an array is read
}

func costOf(schema map[string]any) cost {
	required, _ := schema["required"].([]any)
	c := cost{fixed: (size(schema["enum"]) + size(schema["const"]) + len(required)) / 8, deep: schema["uniqueItems"] == true}
	// Each number is parsed again for each comparison.
	options, _ := schema["enum"].([]any)
	for _, option := range options {
		if typeOf(option) == "number" {
			c.fixed++
		}
	}
	if pattern, ok := schema["pattern"].(string); ok {
		c.perByte = patternSize(pattern)
	}
	if schema["minLength"] != nil || schema["maxLength"] != nil || schema["format"] != nil {
		c.perByte++
	}
	return c
}

func (c cost) on(value any) int {
	if text, ok := value.(string); ok {
		return c.fixed + int(min(int64(len(text))*int64(c.perByte)/bytesPerStep, maxSteps))
	}
	if c.deep {
		return c.fixed + size(value)
	}
	return c.fixed
}

// size counts the values in a value, and long strings as several.
func size(value any) int {
	n := 1
	switch value := value.(type) {
	case string:
		n += len(value) / (4 * bytesPerStep)
	case []any:
		for _, item := range value {
			n += size(item)
		}
	case map[string]any:
		for name, member := range value {
			n += len(name)/(4*bytesPerStep) + size(member)
		}
	}
	return n
}

// patternSize estimates a pattern's compiled size without compiling it. The validator reports one
// that does not parse.
func patternSize(pattern string) int {
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0
	}
	return programSize(re)
}

func programSize(re *syntax.Regexp) int {
	n := 1
	if re.Op == syntax.OpLiteral {
		n = len(re.Rune)
	}
	for _, sub := range re.Sub {
		n += programSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		n *= max(re.Min, re.Max, 1)
	}
	return n
}
