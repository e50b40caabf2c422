package sqlstore

import (
	"context"
	"fmt"
	"slices"

	"github.com/deeplinq/deeplinq/store"
)

// find passes each match outside the index to a function, and returns the matches inside it.
// Pending events come in no order, and logged ones in commit order.
func (f *filter) find(c *conn, pending, logged func(*head)) ([]hit, error) {
	t, err := openTail(c)
	if err != nil {
		return nil, err
	}
	err = t.replay(c, journalEnd, func(h *head) {
		if f.matches(h) {
			logged(h)
		}
	})
	if err != nil {
		return nil, err
	}
	for _, h := range t.pending {
		if f.matches(h) {
			pending(h)
		}
	}
	return f.search(c)
}

// Events implements [store.Store]. A limit of 0 means all.
func (s *Store) Events(ctx context.Context, f store.EventFilter, offset, limit int) (events []store.Event, total int, err error) {
	if limit, err = pageSize(offset, limit); err != nil {
		return nil, 0, err
	}
	err = s.read(ctx, s.audits, func(c *conn) error {
		var pending, recent []int64
		hits, err := newFilter(f).find(c,
			func(h *head) { pending = append(pending, h.pos) },
			func(h *head) { recent = append(recent, h.pos) })
		if err != nil {
			return err
		}
		slices.Sort(pending)

		p := pager{offset: offset, limit: limit}
		p.add(len(pending), func() []int64 { return pending })
		p.add(len(recent), func() []int64 { return recent })
		for _, h := range slices.Backward(hits) {
			p.add(h.selected.count(), h.positions)
		}
		total = p.total
		events, err = loadEvents(c, p.page)
		return err
	})
	if err != nil {
		return nil, 0, fmt.Errorf("store: read events: %w", err)
	}
	return events, total, nil
}

func (h *hit) positions() (positions []int64) {
	for i := range h.selected.all() {
		positions = append(positions, h.block*blockSize+int64(i))
	}
	return positions
}

// A pager picks one page out of runs of matches, which it is given from the newest run down.
type pager struct {
	offset, limit int
	total         int
	page          []int64
}

// add counts a run of n matches. It asks for their ascending positions only if the page needs them.
func (p *pager) add(n int, positions func() []int64) {
	if skip := max(p.offset-p.total, 0); skip < n && len(p.page) < p.limit {
		run := positions()
		for i := n - 1 - skip; i >= 0 && len(p.page) < p.limit; i-- {
			p.page = append(p.page, run[i])
		}
	}
	p.total += n
}

// Summarize implements [store.Store].
func (s *Store) Summarize(ctx context.Context, f store.EventFilter) (sum store.Summary, err error) {
	err = s.read(ctx, s.audits, func(c *conn) error {
		sum = store.Summary{ByType: map[string]int{}, ByTool: map[string]int{}, ByAgent: map[string]int{}}
		by := [numFields]map[string]int{fieldType: sum.ByType, fieldTool: sum.ByTool, fieldAgent: sum.ByAgent}
		count := func(h *head) {
			sum.Total++
			for _, field := range countedFields() {
				by[field][string(h.fields[field])]++
			}
		}
		hits, err := newFilter(f).find(c, count, count)
		if err != nil {
			return err
		}
		for _, h := range hits {
			sum.Total += h.selected.count()
		}
		for _, field := range countedFields() {
			if err := countField(c, hits, field, by[field]); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return store.Summary{}, fmt.Errorf("store: summarize events: %w", err)
	}
	delete(sum.ByTool, "")
	delete(sum.ByAgent, "")
	return sum, nil
}

// countField adds the hits to counts, by their value of a field.
func countField(c *conn, hits []hit, field int, counts map[string]int) error {
	codes, err := countCodes(c, field)
	if err != nil {
		return err
	}
	t := make(tally, codes/tallyPage+1)
	err = scanParts(c, hits, partCodes+field, func(h *hit, part []byte) error { return t.addColumn(part, h.selected) })
	if err != nil {
		return err
	}
	for from := 0; from < len(t); from++ {
		to := from
		for to < len(t) && t[to] != nil {
			to++
		}
		if to == from {
			continue
		}
		err := scanNames(c, field, int64(from)*tallyPage, int64(to)*tallyPage, func(code int64, name []byte) {
			if n := t[code/tallyPage][code%tallyPage]; n > 0 {
				counts[string(name)] += n
			}
		})
		if err != nil {
			return err
		}
		from = to
	}
	return nil
}
