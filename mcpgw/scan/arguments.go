package scan

import (
	"slices"
	"strconv"
	"strings"
)

const (
	maxFields     = 8
	maxFieldBytes = 128
)

// Report is what [Arguments] found.
type Report struct {
	// Injection is nil if the arguments look clean.
	Injection *Finding
	// MaskField is the path of the first argument that holds one of the
	// Masker's masks, or "". Saving such an argument would write the mask over
	// real data.
	MaskField string
	// MaskKind is the kind that the mask in MaskField stands for.
	MaskKind Kind
}

// Arguments scans every string and member name in a tool call's JSON
// arguments. Empty args are clean. It fails as [Masker.JSON] does.
func Arguments(args []byte) (Report, error) {
	var report Report
	if len(args) == 0 {
		return report, nil
	}
	in := inspectors.Get().(*inspector)
	defer inspectors.Put(in)
	r := &in.reader
	r.reset(asString(args))
	defer r.reset("")
	for r.next() {
		s := r.text()
		if r.token == tokenNumber {
			continue
		}
		if !r.plain && in.folded.fold(s) {
			s = in.folded.text()
		}
		if report.MaskKind == 0 {
			if report.MaskKind = in.mask(s); report.MaskKind != 0 {
				report.MaskField = fieldPath(r.stack)
			}
		}
		if f := report.Injection; f != nil && len(f.Fields) == maxFields {
			continue
		}
		if family := in.family(s); family != "" {
			report.addInjection(family, fieldPath(r.stack))
		}
	}
	if r.err != nil {
		return Report{}, r.err
	}
	return report, nil
}

func (r *Report) addInjection(family, field string) {
	if r.Injection == nil {
		r.Injection = newFinding(family)
	}
	if !slices.Contains(r.Injection.Fields, field) {
		r.Injection.Fields = append(r.Injection.Fields, field)
	}
}

// mask is maskIn for s or, if s is base64, for what it holds: a file read as a
// masked body is saved the same way.
func (in *inspector) mask(s string) Kind {
	if len(s) >= minKey {
		var text string
		var l layout
		if in.decoded, text, l = decodeBody(in.decoded, s, 0); text != "" && skipSpace(s, l.end) == len(s) {
			return maskIn(text)
		}
	}
	return maskIn(s)
}

// maskIn returns the kind of a mask that s contains, or 0.
func maskIn(s string) Kind {
	if strings.Contains(s, "REDACTED]") {
		for _, k := range kinds {
			if strings.Contains(s, k.mask) {
				return k.kind
			}
		}
	}
	if strings.Contains(s, addressMask) {
		return Email
	}
	return 0
}

// fieldPath writes path as filter.items[0].text. It is never empty.
func fieldPath(path []step) string {
	var b []byte
	for i, s := range path {
		if s.index >= 0 {
			b = append(strconv.AppendInt(append(b, '['), int64(s.index), 10), ']')
		} else {
			if i > 0 {
				b = append(b, '.')
			}
			b = append(b, unquote(s.name[:min(len(s.name), maxFieldBytes*len(`\u0000`))])...)
		}
		if len(b) > maxFieldBytes {
			b = append(b[:maxFieldBytes-len("...")], "..."...)
			break
		}
	}
	if field := strings.ToValidUTF8(string(b), ""); field != "" {
		return field
	}
	return "arguments"
}
