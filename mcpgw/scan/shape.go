package scan

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Bounds on the work that a schema can cause. Past them, the ordinary mask is used.
const (
	maxShapeNodes  = 20000
	maxShapeName   = 256  // bytes in a member's name
	maxShapeVisits = 1024 // for one value
)

// Shape records where a JSON Schema demands an email address. There a [Masker]
// writes redacted@redacted.invalid, so that a validating client accepts the
// masked value. A Shape is immutable.
type Shape struct{ root *shapeNode }

type shapeNode struct {
	email      bool
	properties map[string]*shapeNode
	others     []*shapeNode // for members that properties does not name
	tuple      []*shapeNode
	items      []*shapeNode // for elements past the tuple
	also       []*shapeNode // for the same value: $ref, anyOf and the like
}

// CompileShape reads a tool's output schema. It returns nil if the schema is
// malformed or uses no email format. Only local references are followed.
func CompileShape(outputSchema []byte) *Shape {
	c := shapeCompiler{refs: map[string]*shapeNode{}}
	if json.Unmarshal(outputSchema, &c.root, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) != nil {
		return nil
	}
	root := c.reference("#")
	if !c.email {
		return nil
	}
	return &Shape{root}
}

type shapeCompiler struct {
	root  any
	refs  map[string]*shapeNode
	nodes int
	email bool
}

func (c *shapeCompiler) reference(ref string) *shapeNode {
	if node, ok := c.refs[ref]; ok {
		return node
	}
	node := new(shapeNode)
	c.refs[ref] = node // before its contents, which may refer to it
	node.also = []*shapeNode{c.compile(c.resolve(ref))}
	return node
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func (c *shapeCompiler) resolve(ref string) any {
	pointer, err := url.PathUnescape(ref)
	parts := strings.Split(pointer, "/")
	if err != nil || parts[0] != "#" {
		return nil
	}
	value := c.root
	for _, part := range parts[1:] {
		object, _ := value.(map[string]any)
		array, _ := value.([]any)
		value = object[pointerEscapes.Replace(part)]
		if i, err := strconv.Atoi(part); err == nil && i >= 0 && i < len(array) {
			value = array[i]
		}
	}
	return value
}

func (c *shapeCompiler) compile(value any) *shapeNode {
	schema, ok := value.(map[string]any)
	if c.nodes++; !ok || c.nodes > maxShapeNodes {
		return nil
	}
	format, _ := schema["format"].(string)
	node := &shapeNode{email: format == "email" || format == "idn-email"}
	c.email = c.email || node.email
	if properties, ok := schema["properties"].(map[string]any); ok {
		node.properties = map[string]*shapeNode{}
		for name, property := range properties {
			if c.nodes > maxShapeNodes {
				break
			}
			node.properties[name] = c.compile(property)
		}
	}
	node.others = c.compileAll(schema["additionalProperties"], schema["unevaluatedProperties"], values(schema["patternProperties"]))
	if tuple, ok := schema["items"].([]any); ok { // before draft 2020-12
		node.tuple, node.items = c.compileAll(tuple), c.compileAll(schema["additionalItems"])
	} else {
		node.tuple = c.compileAll(schema["prefixItems"])
		node.items = c.compileAll(schema["items"], schema["contains"], schema["unevaluatedItems"])
	}
	node.also = c.compileAll(schema["allOf"], schema["anyOf"], schema["oneOf"], schema["then"], schema["else"],
		values(schema["dependentSchemas"]))
	if ref, ok := schema["$ref"].(string); ok {
		node.also = append(node.also, c.reference(ref))
	}
	return node
}

// compileAll compiles keywords that each hold a schema or a list of them.
func (c *shapeCompiler) compileAll(keywords ...any) (nodes []*shapeNode) {
	for _, keyword := range keywords {
		list, ok := keyword.([]any)
		if !ok && keyword != nil {
			list = []any{keyword}
		}
		for _, schema := range list {
			if c.nodes > maxShapeNodes {
				return nodes
			}
			nodes = append(nodes, c.compile(schema))
		}
	}
	return nodes
}

func values(object any) []any {
	members, _ := object.(map[string]any)
	return slices.Collect(maps.Values(members))
}

// wantsAddress reports whether any branch of the schema gives the value at
// path an email format.
func (s *Shape) wantsAddress(path []step) bool {
	visits := maxShapeVisits
	return s.root.wantsAddress(path, &visits, nil)
}

// wantsAddress searches from n. Since the last step of path, the search came
// through the nodes in trail: meeting one again is a cycle of references.
func (n *shapeNode) wantsAddress(path []step, visits *int, trail []*shapeNode) bool {
	if *visits--; n == nil || *visits < 0 || slices.Contains(trail, n) {
		return false
	}
	var next []*shapeNode
	switch {
	case len(path) == 0:
		if n.email {
			return true
		}
	case path[0].index >= len(n.tuple):
		next = n.items
	case path[0].index >= 0:
		next = n.tuple[path[0].index:][:1]
	default:
		next = n.others
		if len(path[0].name) > maxShapeName {
			break
		}
		if property, ok := n.properties[unquote(path[0].name)]; ok {
			next = []*shapeNode{property}
		}
	}
	for _, child := range next {
		if found := child.wantsAddress(path[1:], visits, nil); found || *visits < 0 {
			return found
		}
	}
	for _, branch := range n.also {
		if found := branch.wantsAddress(path, visits, append(trail, n)); found || *visits < 0 {
			return found
		}
	}
	return false
}
