package sqlstore

import (
	"encoding/binary"
	"iter"
	"math/bits"
)

// A bitmap is a set of offsets within a block.
type bitmap [blockSize / 64]uint64

func (m *bitmap) add(i int) { m[i/64] |= 1 << (i % 64) }

func (m *bitmap) intersect(other *bitmap) {
	for i := range m {
		m[i] &= other[i]
	}
}

func (m *bitmap) count() (n int) {
	for _, word := range m {
		n += bits.OnesCount64(word)
	}
	return n
}

// all yields the offsets in ascending order.
func (m *bitmap) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range m {
			for ; word != 0; word &= word - 1 {
				if !yield(i*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// appendOffsets appends a set, with its length in front: as a list of 16-bit offsets or, if that
// is no shorter, as a bitmap. The length tells which.
func appendOffsets(b []byte, offsets []uint16) []byte {
	if 2*len(offsets) < blockSize/8 {
		b = appendInt(b, 2*len(offsets))
		for _, i := range offsets {
			b = binary.LittleEndian.AppendUint16(b, i)
		}
		return b
	}
	var m bitmap
	for _, i := range offsets {
		m.add(int(i))
	}
	b = appendInt(b, blockSize/8)
	for _, word := range m {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	return b
}

// addEncoded adds a set that appendOffsets wrote, less its length.
func (m *bitmap) addEncoded(b []byte) {
	if len(b) == blockSize/8 {
		for i := range m {
			m[i] |= binary.LittleEndian.Uint64(b[8*i:])
		}
		return
	}
	for ; len(b) >= 2; b = b[2:] {
		m.add(int(binary.LittleEndian.Uint16(b)) % blockSize)
	}
}
