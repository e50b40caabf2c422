package sqlstore

import (
	"bytes"
	"slices"
)

// A tail follows the journal from the end of the index, and works out which events are pending.
// Pending events thus cost a commit nothing beyond their journal entries.
type tail struct {
	blocks  int64            // how many blocks the index has
	pos     int64            // the next entry to replay
	pending map[string]*head // as of pos, by event id
}

func openTail(c *conn) (*tail, error) {
	t := &tail{pending: map[string]*head{}}
	var d decoder
	if err := c.get(`SELECT blocks, pending FROM index_state`, nil, &t.blocks, &d.rest); err != nil {
		return nil, err
	}
	t.pos = t.blocks * blockSize
	for d.more() {
		h := &head{pos: d.int()}
		h.decode(&d)
		t.pending[string(h.id)] = h
	}
	return t, d.err
}

// encodePending returns the pending events in the form that openTail reads.
func (t *tail) encodePending() (b []byte) {
	for _, h := range t.pending {
		b = append(appendInt(b, h.pos), h.raw...)
	}
	return b
}

// replay advances to the given position. It passes the entries that belong to the log, which
// are those that were never pending, to logged, if that is not nil.
func (t *tail) replay(c *conn, to int64, logged func(*head)) error {
	return scanHeads(c, t.pos, to, func(h *head) {
		t.pos = h.pos + 1
		if h.flags&flagSettles != 0 {
			delete(t.pending, string(h.id))
		}
		if h.flags&flagPending != 0 {
			kept := &head{pos: h.pos}
			kept.decode(&decoder{rest: bytes.Clone(h.raw)})
			t.pending[string(h.id)] = kept
		} else if logged != nil {
			logged(h)
		}
	})
}

// pendingWhere returns the positions of the pending events that pass keep, in commit order.
func (t *tail) pendingWhere(keep func(*head) bool) (positions []int64) {
	for _, h := range t.pending {
		if keep(h) {
			positions = append(positions, h.pos)
		}
	}
	slices.Sort(positions)
	return positions
}
