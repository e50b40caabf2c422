package console

import (
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/deeplinq/deeplinq/audit"
	"github.com/deeplinq/deeplinq/authz"
)

type trail struct {
	list[audit.Event]
	Chart   chart
	Periods []period
	// These are what the filters offer: whatever occurs in the period.
	Types, Agents, Tools []string
}

func (c *console) auditRoutes() {
	c.page("GET /audit", auditPage)
	c.page("GET /audit/{id}", func(v *visit) error {
		e, err := v.Audit.Event(v.ctx, v.Actor, v.r.PathValue("id"))
		if err != nil {
			return err
		}
		return v.render("event", "Event", e)
	})
}

func auditPage(v *visit) error {
	p, end := periodNamed(v.Field("period")), v.DB.Now()
	if until := v.Field("until"); until != "" {
		date, err := time.Parse(time.DateOnly, until)
		if err != nil {
			return authz.Errorf(authz.ErrInvalid, "Write the last day as year-month-day, like %s.", end.Format(time.DateOnly))
		}
		end = date.Add(day - time.Nanosecond)
	}
	from := p.start(end)
	q := audit.Query{From: from, To: from.Add(time.Duration(p.bars)*p.interval - time.Nanosecond)}
	seen, err := v.Audit.Summary(v.ctx, v.Actor, q)
	if err != nil {
		return err
	}
	q.Type, q.Agent, q.Tool, q.User, q.Delegation = v.Field("type"), v.Field("agent"), v.Field("tool"), v.Field("user"), v.Field("delegation")
	q.Offset, q.Limit = v.offset(), v.pageSize
	t := trail{Periods: periods(), Types: options(seen.ByType, q.Type), Agents: options(seen.ByAgent, q.Agent), Tools: options(seen.ByTool, q.Tool)}
	if t.Items, t.Total, err = v.Audit.Events(v.ctx, v.Actor, q); err != nil {
		return err
	}
	if t.Chart, err = v.chart(q, p); err != nil {
		return err
	}
	return v.render("audit", "Audit trail", t)
}

// options returns the most frequent names and the chosen one, sorted.
func options(counts map[string]int, chosen string) []string {
	const most = 200
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return counts[b] - counts[a] })
	if names = names[:min(len(names), most)]; chosen != "" {
		names = append(names, chosen)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// outcome is the word for how a call ended. It is empty for a change that was made.
func outcome(e audit.Event) string {
	switch {
	case e.Type == audit.ToolCall && e.Success:
		return "allowed"
	case e.Type == audit.ToolCall:
		return "started"
	case e.Type == audit.ApprovalRequired:
		return "held"
	case e.Type == audit.PermissionDenied, e.Type == audit.InjectionBlocked:
		return "refused"
	case !e.Success:
		return "failed"
	}
	return ""
}

func eventLabel(eventType string) string {
	switch eventType {
	case audit.ToolCall:
		return "Call allowed"
	case audit.PermissionDenied:
		return "Call refused"
	case audit.InjectionBlocked:
		return "Call refused as an injection"
	case audit.ApprovalRequired:
		return "Call held for approval"
	case audit.ToolError:
		return "Call failed"
	}
	first, size := utf8.DecodeRuneInString(eventType)
	label := string(unicode.ToUpper(first)) + words(eventType[size:])
	return strings.NewReplacer("Mcp ", "MCP ", "Oauth ", "OAuth ", "Sso ", "SSO ").Replace(label)
}
