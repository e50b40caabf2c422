package sqlstore

import (
	"database/sql"
	"encoding/binary"
	"math"
	"time"

	"github.com/deeplinq/deeplinq/store"
)

// The journal is the audit log's one source of truth. Its entries are the committed events,
// pending ones included, at positions 0, 1, 2... in commit order. A row holds one group's
// entries and is never changed. Its key is the position after its last entry.

// journalEnd is past every position.
const journalEnd = math.MaxInt64

// The fields by which events are found.
const (
	fieldOrg = iota
	fieldType
	fieldAgent
	fieldUser
	fieldTool
	fieldDelegation
	numFields
)

// The flags of an entry.
const (
	flagPending = 1 << iota
	flagSettles
)

// A head is an entry without its Data. Its slices point into the buffer that it was read from.
type head struct {
	pos    int64
	flags  int64
	time   int64 // in microseconds
	until  int64 // a deadline
	id     []byte
	fields [numFields][]byte
	raw    []byte // all of the encoded head
}

func appendHead(b []byte, e *store.Event) []byte {
	flags := 0
	if e.Settles {
		flags |= flagSettles
	}
	if e.PendingUntil.IsZero() {
		b = appendInt(b, flags)
	} else {
		b = binary.AppendVarint(appendInt(b, flags|flagPending), nanos(e.PendingUntil))
	}
	b = binary.AppendVarint(b, e.Time.UnixMicro())
	for _, v := range [...]string{e.ID, e.Org, e.Type, e.Agent, e.User, e.Tool, e.Delegation} {
		b = appendBytes(b, v)
	}
	return b
}

func (h *head) decode(d *decoder) {
	start := d.rest
	h.flags, h.until = d.int(), never
	if h.flags&flagPending != 0 {
		h.until = d.signed()
	}
	h.time, h.id = d.signed(), d.bytes()
	for i := range h.fields {
		h.fields[i] = d.bytes()
	}
	h.raw = start[:len(start)-len(d.rest)]
}

func (h *head) event(data []byte) store.Event {
	return store.Event{
		ID: string(h.id), Time: time.UnixMicro(h.time).UTC(), PendingUntil: deadlineTime(h.until),
		Org: string(h.fields[fieldOrg]), Type: string(h.fields[fieldType]), Agent: string(h.fields[fieldAgent]),
		User: string(h.fields[fieldUser]), Tool: string(h.fields[fieldTool]), Delegation: string(h.fields[fieldDelegation]),
		Data: append([]byte(nil), data...),
	}
}

// A journalRow collects entries. Heads and bodies lie apart, so that a scan reads no bodies.
type journalRow struct {
	entries       int64
	heads, bodies []byte
}

func (r *journalRow) add(events ...store.Event) {
	for i := range events {
		r.entries++
		r.heads = appendHead(r.heads, &events[i])
		r.bodies = appendBytes(r.bodies, events[i].Data)
	}
}

// reset empties the row. It keeps the buffers, unless they have grown unusually large.
func (r *journalRow) reset() {
	if cap(r.heads)+cap(r.bodies) > 1<<20 {
		*r = journalRow{}
	}
	*r = journalRow{heads: r.heads[:0], bodies: r.bodies[:0]}
}

func (r *journalRow) insert(c *conn) error {
	if r.entries == 0 {
		return nil
	}
	return c.exec(`INSERT INTO journal (end_pos, entries, heads, bodies)
		VALUES (COALESCE((SELECT MAX(end_pos) FROM journal), 0) + $1, $1, $2, $3)`, r.entries, r.heads, r.bodies)
}

// scanHeads calls fn for the entries at from <= position < to, in order. The head is valid only
// during the call.
func scanHeads(c *conn, from, to int64, fn func(*head)) error {
	var (
		end, entries int64
		heads        sql.RawBytes
		h            head
	)
	return c.each(`SELECT end_pos, entries, heads FROM journal WHERE end_pos > $1
		AND end_pos <= COALESCE((SELECT MIN(end_pos) FROM journal WHERE end_pos >= $2), $2) ORDER BY end_pos`,
		[]any{from, to}, []any{&end, &entries, &heads}, func() error {
			d := decoder{rest: heads}
			for h.pos = end - entries; h.pos < min(end, to); h.pos++ {
				if h.decode(&d); d.err != nil {
					return d.err
				}
				if h.pos >= from {
					fn(&h)
				}
			}
			return nil
		})
}

// loadEvents returns the entries at the given positions. Neighbors share one read of their row.
func loadEvents(c *conn, positions []int64) ([]store.Event, error) {
	var (
		events        = make([]store.Event, len(positions))
		end, entries  int64
		heads, bodies sql.RawBytes
	)
	for next := 0; next < len(positions); {
		wanted := map[int64]int{}
		err := c.each(`SELECT end_pos, entries, heads, bodies FROM journal WHERE end_pos > $1 ORDER BY end_pos LIMIT 1`,
			[]any{positions[next]}, []any{&end, &entries, &heads, &bodies}, func() error {
				for ; next < len(positions) && end-entries <= positions[next] && positions[next] < end; next++ {
					wanted[positions[next]] = next
				}
				hd, bd := decoder{rest: heads}, decoder{rest: bodies}
				for h := (head{pos: end - entries}); h.pos < end; h.pos++ {
					h.decode(&hd)
					data := bd.bytes()
					if hd.err != nil || bd.err != nil {
						return errCorrupt
					}
					if i, ok := wanted[h.pos]; ok {
						events[i] = h.event(data)
					}
				}
				return nil
			})
		if err != nil {
			return nil, err
		}
		if len(wanted) == 0 {
			return nil, errCorrupt
		}
	}
	return events, nil
}
