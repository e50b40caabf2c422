package sqlstore

import (
	"encoding/binary"
	"errors"
)

var errCorrupt = errors.New("the stored audit log is damaged")

// appendBytes appends v with its length in front.
func appendBytes[T string | []byte](b []byte, v T) []byte {
	return append(appendInt(b, len(v)), v...)
}

// appendInt appends a number that is not negative.
func appendInt[T int | int64](b []byte, n T) []byte { return binary.AppendUvarint(b, uint64(n)) }

// A decoder reads what the append functions wrote. After a fault it returns zeros and sets err.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) more() bool { return len(d.rest) > 0 }

func (d *decoder) fail() { d.rest, d.err = nil, errCorrupt }

func (d *decoder) int() int64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 || v > never {
		d.fail()
		return 0
	}
	d.rest = d.rest[n:]
	return int64(v)
}

func (d *decoder) signed() int64 {
	v, n := binary.Varint(d.rest)
	if n <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

// bytes returns a slice of the input.
func (d *decoder) bytes() []byte {
	n := d.int()
	if n > int64(len(d.rest)) {
		d.fail()
		return nil
	}
	v := d.rest[:n]
	d.rest = d.rest[n:]
	return v
}
