package main

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/deeplinq/deeplinq/client"
)

const pollInterval = 500 * time.Millisecond

type auditCommands struct {
	Tail   auditTail   `cmd:"" default:"withargs" help:"Show the latest events, oldest first."`
	Export auditExport `cmd:"" help:"Write every event to standard output, oldest first."`
}

type event struct {
	ID         string          `json:"id"`
	Time       time.Time       `json:"timestamp"`
	Type       string          `json:"event_type"`
	Org        string          `json:"organization_id"`
	Agent      string          `json:"agent_id"`
	User       string          `json:"on_behalf_of"`
	Tool       string          `json:"tool"`
	Arguments  json.RawMessage `json:"arguments"`
	Summary    string          `json:"result_summary"`
	Success    bool            `json:"success"`
	Reason     string          `json:"reason"`
	DurationMS int64           `json:"duration_ms"`
	Session    string          `json:"session_id"`
	Delegation string          `json:"delegation_id"`
	Task       string          `json:"task_id"`
	Approval   string          `json:"approval_id"`
	Chain      json.RawMessage `json:"chain"`
	Extra      json.RawMessage `json:"extra_data"`
}

func (e event) columns() []string {
	return []string{
		"id", e.ID, "timestamp", e.Time.Format(time.RFC3339Nano), "event_type", e.Type, "organization_id", e.Org, "agent_id", e.Agent,
		"on_behalf_of", e.User, "tool", e.Tool, "arguments", compact(e.Arguments), "result_summary", e.Summary,
		"success", strconv.FormatBool(e.Success), "reason", e.Reason, "duration_ms", strconv.FormatInt(e.DurationMS, 10),
		"session_id", e.Session, "delegation_id", e.Delegation, "task_id", e.Task, "approval_id", e.Approval,
		"chain", compact(e.Chain), "extra_data", compact(e.Extra),
	}
}

type eventFilter struct {
	Agent      string `help:"Only this agent's events."`
	User       string `placeholder:"EMAIL" help:"Only those by or for this user."`
	Type       string `help:"Only this type, such as mcp_tool_call or permission_denied."`
	Tool       string `help:"Only this tool, as the trail names it."`
	Delegation string `placeholder:"ID" help:"Only those under this delegation."`
	Since      moment `placeholder:"TIME" help:"From this time, such as 2027-01-31T09:00:00Z, or this long ago, such as 24h."`
	Until      moment `placeholder:"TIME" help:"Up to this time."`
}

// A moment is a time in RFC 3339, which may be given as a duration before now.
type moment struct{ text string }

func (m *moment) UnmarshalText(text []byte) error {
	given := strings.TrimSpace(string(text))
	at, err := time.Parse(time.RFC3339, given)
	if ago, notDuration := time.ParseDuration(given); notDuration == nil {
		at = time.Now().Add(-ago.Abs())
	} else if err != nil {
		return fmt.Errorf("%q is neither a time with its zone, such as 2027-01-31T09:00:00Z, nor a duration, such as 24h", given)
	}
	m.text = at.UTC().Format(time.RFC3339Nano)
	return nil
}

func (f eventFilter) trail(a *app, last int) (*client.Trail, error) {
	user, err := a.user()
	if err != nil {
		return nil, err
	}
	return user.Trail(query("agent_id", f.Agent, "on_behalf_of", f.User, "event_type", f.Type, "tool", f.Tool,
		"delegation_id", f.Delegation, "start_time", f.Since.text, "end_time", f.Until.text), last), nil
}

type auditTail struct {
	Lines  uint16 `short:"n" default:"10" help:"How many events to start with."`
	Follow bool   `short:"f" help:"Keep showing events as they are recorded."`
	eventFilter
}

func (c auditTail) Run(a *app) error {
	trail, err := c.trail(a, int(c.Lines))
	if err != nil {
		return err
	}
	// The columns have fixed widths, since the later rows are not known yet.
	const layout = "%-19s  %-24s  %-12s  %-22s  %s"
	if !a.JSON {
		a.linef(layout, "TIME", "EVENT", "AGENT", "USER", "DETAILS")
	}
	show := func(raw json.RawMessage) error {
		r, err := decode[event](raw)
		if err != nil {
			return err
		}
		e := r.view
		details := e.Tool + " " + brief(compact(e.Arguments), 60)
		if e.Reason != "" {
			details = e.Reason + " (" + e.ID + ") " + details
		}
		return cmp.Or(a.done(r.raw, layout, when(e.Time), e.Type, cmp.Or(e.Agent, "-"), cmp.Or(e.User, "-"), cmp.Or(strings.TrimSpace(details), "-")), a.writeErr)
	}
	if !c.Follow {
		return sessionError(trail.Finish(a.ctx, show))
	}
	for reached, lost := false, false; ; {
		switch err := trail.Read(a.ctx, show); {
		case a.ctx.Err() != nil:
			return nil //nolint:nilerr // a signal is how following ends
		case err == nil:
			reached, lost = true, false
		case !reached || exitCode(err) != exitUnreachable:
			return sessionError(err)
		case !lost:
			lost = true
			notef("deeplinq: waiting for the server: %v", err)
		}
		select {
		case <-a.ctx.Done():
		case <-time.After(pollInterval):
		}
	}
}

type auditExport struct {
	Format string `default:"jsonl" enum:"jsonl,csv" help:"jsonl (JSON Lines) or csv."`
	eventFilter
}

func (c auditExport) Run(a *app) error {
	if a.JSON && c.Format == "csv" {
		return usagef("Give --json or --format csv, not both")
	}
	trail, err := c.trail(a, -1)
	if err != nil {
		return err
	}
	if c.Format == "jsonl" {
		return sessionError(trail.Finish(a.ctx, func(raw json.RawMessage) error { return a.printJSON(raw) }))
	}
	w := csv.NewWriter(a)
	defer w.Flush()
	if err := w.Write(everyOther(event{}.columns())); err != nil {
		return err
	}
	return sessionError(trail.Finish(a.ctx, func(raw json.RawMessage) error {
		r, err := decode[event](raw)
		if err != nil {
			return err
		}
		cells := everyOther(r.view.columns()[1:])
		for i, cell := range cells {
			cells[i] = inertCell(cell)
		}
		return w.Write(cells)
	}))
}

// inertCell puts an apostrophe wherever a spreadsheet could see a formula start: at the start, and
// after a semicolon, which in many locales is the separator.
func inertCell(text string) string {
	parts := strings.Split(inert(text, ""), ";")
	for i, part := range parts {
		if start := strings.TrimLeft(norm.NFKC.String(part), ` "`); start != "" && strings.IndexByte("=+-@", start[0]) >= 0 {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
