// Package audit keeps the record: what each agent did or was refused, for whom, and every change
// to the control plane. An event is durable before the action that it describes is acknowledged.
package audit

import (
	"encoding/binary"
	"encoding/hex"
	stdjson "encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deeplinq/deeplinq/authz"
	"github.com/deeplinq/deeplinq/store"
)

// The types of a call's event. Changes to the control plane have types such as "agent_created".
const (
	ToolCall         = "mcp_tool_call"
	PermissionDenied = "permission_denied"
	ToolError        = "tool_error"
	InjectionBlocked = "prompt_injection_blocked"
	ApprovalRequired = "approval_required"
)

// An Event is one entry of the trail.
type Event struct {
	ID        string    `json:"id"`
	Timestamp time.Time `json:"timestamp"`
	Type      string    `json:"event_type"`
	Org       string    `json:"organization_id"`
	Agent     string    `json:"agent_id"`
	// User is the person acted for, or the one who made a change. It is empty for the operator.
	User string `json:"on_behalf_of"`
	Tool string `json:"tool"`
	// Arguments are masked and capped.
	Arguments     stdjson.RawMessage `json:"arguments"`
	ResultSummary string             `json:"result_summary"`
	Success       bool               `json:"success"`
	Session       string             `json:"session_id"`
	Delegation    string             `json:"delegation_id"`
	// Extra holds particulars that depend on the type.
	Extra      stdjson.RawMessage `json:"extra_data"`
	DurationMS int64              `json:"duration_ms"`

	// Reason says why a call did not succeed. A call that began and never finished has
	// [authz.OutcomeUnknown].
	Reason authz.Reason `json:"reason,omitempty"`
	// Chain leads from the user's grant to the calling agent.
	Chain    []Link `json:"chain,omitempty"`
	Task     string `json:"task_id,omitempty"`
	Approval string `json:"approval_id,omitempty"`
}

// A Link is one hop of a call's chain.
type Link struct {
	Grant string     `json:"grant_id"`
	Kind  authz.Kind `json:"kind"`
	Agent string     `json:"agent_id"`
}

const idPrefix = "evt-"

// NewID returns the id for an event at t. It holds the time, so finding an event needs no index.
func NewID(t time.Time) string {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:], uint64(t.UnixMicro()))
	binary.BigEndian.PutUint64(raw[8:], rand.Uint64())
	var id [len(idPrefix) + 2*len(raw)]byte
	hex.Encode(id[copy(id[:], idPrefix):], raw[:])
	return string(id[:])
}

func timeOfID(id string) (time.Time, bool) {
	raw, err := hex.DecodeString(strings.TrimPrefix(id, idPrefix))
	if err != nil || len(raw) != 16 {
		return time.Time{}, false
	}
	return time.UnixMicro(int64(binary.BigEndian.Uint64(raw))), true
}

// Encode returns e as a store keeps it. e.ID must be from [NewID] for e.Timestamp.
func (e *Event) Encode() (store.Event, error) {
	// A refused call is recorded whatever bytes the caller put in its names.
	data, err := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return store.Event{}, fmt.Errorf("encoding an audit event: %w", err)
	}
	return store.Event{
		ID: e.ID, Time: e.Timestamp, Data: data,
		Org: e.Org, Type: e.Type, Agent: e.Agent, User: e.User, Tool: e.Tool, Delegation: e.Delegation,
	}, nil
}
