package sqlstore

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

// Block n of the index covers the journal's positions from n*blockSize, and is made of parts.
// Changing any of these constants changes the stored format.
const (
	blockSize = 8192
	// numBuckets splits each field's values, so that a filter reads a small part of each block.
	numBuckets = 64

	// partTimes holds each entry's time, as the difference from the one before.
	partTimes = 0
	// partCodes+field holds each entry's code in the field's dictionary.
	partCodes = 1
	// From partPostings, each part holds one bucket of one field: values and their offsets.
	partPostings = partCodes + numFields
	numParts     = partPostings + numFields*numBuckets
)

func postingsPart(field int, value []byte) int {
	return partPostings + field*numBuckets + int(crc32.ChecksumIEEE(value)%numBuckets)
}

// A blockBuilder gathers the logged events of one block. The offsets of pending entries are in
// no posting, so no query selects them.
type blockBuilder struct {
	times            [blockSize]int64
	minTime, maxTime int64
	values           [numFields]map[string]*[]uint16
}

func newBlockBuilder() *blockBuilder {
	b := &blockBuilder{minTime: math.MaxInt64, maxTime: math.MinInt64}
	for field := range b.values {
		b.values[field] = map[string]*[]uint16{}
	}
	return b
}

func (b *blockBuilder) add(h *head) {
	offset := uint16(h.pos & (blockSize - 1))
	b.times[offset] = h.time
	b.minTime, b.maxTime = min(b.minTime, h.time), max(b.maxTime, h.time)
	for field, value := range h.fields {
		offsets := b.values[field][string(value)]
		if offsets == nil {
			offsets = new([]uint16)
			b.values[field][string(value)] = offsets
		}
		*offsets = append(*offsets, offset)
	}
}

// parts encodes the block, and adds the names that are new to the dictionaries.
func (b *blockBuilder) parts(dictionaries []*dictionary) [][]byte {
	parts := make([][]byte, numParts)
	var last int64
	for _, t := range &b.times {
		parts[partTimes], last = binary.AppendVarint(parts[partTimes], t-last), t
	}
	for field, values := range b.values {
		for value, offsets := range values {
			part := &parts[postingsPart(field, []byte(value))]
			*part = appendOffsets(appendBytes(*part, value), *offsets)
		}
	}
	for _, dict := range dictionaries {
		parts[partCodes+dict.field] = dict.encodeColumn(b.values[dict.field])
	}
	return parts
}

// findPosting adds to m the offsets that a postings part holds for value.
func findPosting(part []byte, value string, m *bitmap) error {
	d := decoder{rest: part}
	for d.more() {
		if v, offsets := d.bytes(), d.bytes(); string(v) == value {
			m.addEncoded(offsets)
			break
		}
	}
	return d.err
}

// findTimes adds to m the offsets whose time, in a times part, is within the bounds.
func findTimes(part []byte, from, to int64, m *bitmap) error {
	d := decoder{rest: part}
	var t int64
	for i := range blockSize {
		if t += d.signed(); from <= t && t <= to {
			m.add(i)
		}
	}
	return d.err
}
