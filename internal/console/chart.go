package console

import (
	"fmt"
	"slices"
	"time"

	"github.com/deeplinq/deeplinq/audit"
)

const (
	day = 24 * time.Hour
	// The plot's place in its SVG, in pixels. Across, it is laid out in percent, so that the bars
	// follow the page's width and the labels keep their size.
	plotTop, plotHeight = 8, 112
)

// A period is a span that the audit page offers, cut into the chart's bars.
type period struct {
	Name, Label string
	interval    time.Duration
	bars        int
	layout      string
}

func periods() []period {
	return []period{
		{"hour", "1 hour", 2 * time.Minute, 30, "15:04"},
		{"", "24 hours", time.Hour, 24, "15:04"},
		{"week", "7 days", 6 * time.Hour, 28, "Mon 15:04"},
		{"month", "30 days", day, 30, "2 Jan"},
	}
}

func periodNamed(name string) period {
	all := periods()
	if i := slices.IndexFunc(all, func(p period) bool { return p.Name == name }); i >= 0 {
		return all[i]
	}
	return periodNamed("")
}

// start returns the beginning of the period whose last bar holds end.
func (p period) start(end time.Time) time.Time {
	return end.UTC().Truncate(p.interval).Add(-time.Duration(p.bars-1) * p.interval)
}

type chart struct {
	Sum audit.Calls
	// Top is the count at the top of the scale, or zero if there were no calls.
	Top, Half int
	Bars      []bar
}

type bar struct {
	audit.Calls
	X, Middle, Width, When string
	Labelled               bool
	Parts                  []barPart
}

type barPart struct {
	Outcome   string
	Y, Height float64
}

func (v *visit) chart(q audit.Query, p period) (c chart, err error) {
	series, err := v.Audit.Series(v.ctx, v.Actor, q, p.interval, p.bars)
	for _, s := range series {
		c.Sum = audit.Calls{Allowed: c.Sum.Allowed + s.Allowed, Refused: c.Sum.Refused + s.Refused, Held: c.Sum.Held + s.Held, Failed: c.Sum.Failed + s.Failed}
		c.Half = max(c.Half, (s.Allowed+s.Refused+s.Held+s.Failed+1)/2)
	}
	c.Top = 2 * c.Half
	percent := func(bars float64) string { return fmt.Sprintf("%.2f%%", 100*bars/float64(p.bars)) }
	for i, s := range series {
		b := bar{Calls: s, X: percent(float64(i) + 0.15), Middle: percent(float64(i) + 0.5), Width: percent(0.7), When: s.From.Format(p.layout), Labelled: i%8 == 4}
		y := float64(plotTop + plotHeight)
		stack := func(outcome string, calls int) {
			if calls > 0 {
				height := max(float64(plotHeight*calls/c.Top), 2) // one refusal among thousands still shows
				y -= height
				b.Parts = append(b.Parts, barPart{outcome, y, height})
			}
		}
		stack("allowed", s.Allowed)
		stack("failed", s.Failed)
		stack("held", s.Held)
		stack("refused", s.Refused)
		c.Bars = append(c.Bars, b)
	}
	return c, err
}
