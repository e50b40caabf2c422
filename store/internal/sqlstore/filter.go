package sqlstore

import (
	"database/sql"
	"math"
	"slices"

	"github.com/deeplinq/deeplinq/store"
)

// A filter is a [store.EventFilter] in the journal's terms.
type filter struct {
	fields   [numFields]string
	from, to int64
	id       string
}

func newFilter(f store.EventFilter) *filter {
	out := &filter{
		fields: [numFields]string{f.Org, f.Type, f.Agent, f.User, f.Tool, f.Delegation},
		from:   math.MinInt64, to: math.MaxInt64, id: f.ID,
	}
	if !f.From.IsZero() {
		out.from = f.From.UnixMicro()
	}
	if !f.To.IsZero() {
		out.to = f.To.UnixMicro()
	}
	return out
}

// tests reports whether the filter restricts a field. An empty organization is not a wildcard.
func (f *filter) tests(field int) bool { return field == fieldOrg || f.fields[field] != "" }

func (f *filter) matches(h *head) bool {
	for field := range f.fields {
		if f.tests(field) && f.fields[field] != string(h.fields[field]) {
			return false
		}
	}
	return f.from <= h.time && h.time <= f.to && (f.id == "" || f.id == string(h.id))
}

// A hit is the events of one block that a filter selects.
type hit struct {
	block            int64
	minTime, maxTime int64
	selected         *bitmap // nil before the first test
}

// keep narrows the selection to m.
func (h *hit) keep(m bitmap) {
	if h.selected == nil {
		h.selected = new(m)
	} else {
		h.selected.intersect(&m)
	}
}

// search returns the indexed events that match, in ascending blocks.
func (f *filter) search(c *conn) (hits []hit, err error) {
	var h hit
	err = c.each(`SELECT block, min_time, max_time FROM blocks WHERE max_time >= $1 AND min_time <= $2 ORDER BY block`,
		[]any{f.from, f.to}, []any{&h.block, &h.minTime, &h.maxTime}, func() error {
			hits = append(hits, h)
			return nil
		})
	// The fields that usually select least come first, and leave fewer blocks for the others.
	for _, field := range [...]int{fieldDelegation, fieldAgent, fieldUser, fieldTool, fieldType, fieldOrg} {
		if err == nil && f.tests(field) {
			hits, err = narrowByField(c, hits, field, f.fields[field])
		}
	}
	for i := 0; err == nil && i < len(hits); i++ {
		err = f.narrowByTimeAndID(c, &hits[i])
	}
	return hits, err
}

func narrowByField(c *conn, hits []hit, field int, value string) (left []hit, err error) {
	err = scanParts(c, hits, postingsPart(field, []byte(value)), func(h *hit, part []byte) error {
		var m bitmap
		if err := findPosting(part, value, &m); err != nil || m == (bitmap{}) {
			return err
		}
		if h.keep(m); *h.selected != (bitmap{}) {
			left = append(left, *h)
		}
		return nil
	})
	return left, err
}

func (f *filter) narrowByTimeAndID(c *conn, h *hit) error {
	if h.minTime < f.from || h.maxTime > f.to {
		var m bitmap
		err := scanParts(c, []hit{*h}, partTimes, func(_ *hit, part []byte) error { return findTimes(part, f.from, f.to, &m) })
		if err != nil {
			return err
		}
		h.keep(m)
	}
	if f.id == "" || h.selected.count() == 0 {
		return nil
	}
	var m bitmap
	start, offsets := h.block*blockSize, slices.Collect(h.selected.all())
	err := scanHeads(c, start+int64(offsets[0]), start+int64(offsets[len(offsets)-1])+1, func(e *head) {
		if string(e.id) == f.id {
			m.add(int(e.pos - start))
		}
	})
	h.keep(m)
	return err
}

// scanParts calls fn with the given part of each hit's block, where the block has that part.
// Each run of neighboring blocks takes one statement.
func scanParts(c *conn, hits []hit, part int, fn func(*hit, []byte) error) error {
	var (
		block int64
		data  sql.RawBytes
	)
	for len(hits) > 0 {
		first, n := hits[0].block, 1
		for n < len(hits) && hits[n].block == first+int64(n) {
			n++
		}
		err := c.each(`SELECT block, data FROM block_parts WHERE part = $1 AND block >= $2 AND block < $3 ORDER BY block`,
			[]any{part, first, first + int64(n)}, []any{&block, &data}, func() error { return fn(&hits[block-first], data) })
		if err != nil {
			return err
		}
		hits = hits[n:]
	}
	return nil
}
