package store

import "time"

// An Event is one entry of the audit log: the fields that queries use, and an opaque body.
type Event struct {
	// ID is unique, except that a pending event shares it with the event that settles it.
	ID string
	// Time is kept to the microsecond. Events arrive in roughly, not exactly, this order.
	Time time.Time

	Org, Type, Agent, User, Tool, Delegation string

	Data []byte

	// PendingUntil, if not zero, marks the start record of an action. Queries show it until an
	// event that settles it takes its place. If none does by this time, [Store.Sweep] moves it
	// into the log, where PendingUntil is zero.
	PendingUntil time.Time
	// Settles removes the pending event with this ID, if there is one, as this one is appended.
	// It is an instruction to [Store.Commit], and is not stored.
	Settles bool
}

// An EventFilter selects audit events of one organization. Other fields that are zero match all.
type EventFilter struct {
	Org string

	Type, Agent, User, Tool, Delegation string

	// From and To bound Time, and both are inclusive.
	From, To time.Time
	// ID needs no index of its own: callers give it with a narrow From and To.
	ID string
}

// A Summary counts events. Events with no tool or no agent are left out of that map.
type Summary struct {
	Total                   int
	ByType, ByTool, ByAgent map[string]int
}
