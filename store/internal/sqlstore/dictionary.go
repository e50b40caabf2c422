package sqlstore

import (
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"math"
	"math/bits"
)

// dictionaryMemory is how many names of one field the indexer remembers.
const dictionaryMemory = 200_000

// A dictionary numbers the values of a field that Summarize counts, so that it counts in an
// array and meets each name once, not once for each block.
//
// Codes are only ever turned back into names, so a name may have several. That lets the indexer
// forget names to bound its memory, and spares it any lookup in the database.
type dictionary struct {
	field int
	codes map[[16]byte]int64 // by digest, which is smaller than most names
	saved int64              // the number of codes in the database
	added int64              // the number of new names in fresh
	fresh []byte
}

// countedFields returns the fields that have dictionaries.
func countedFields() [3]int { return [...]int{fieldType, fieldAgent, fieldTool} }

func newDictionaries() (dictionaries []*dictionary) {
	for _, field := range countedFields() {
		dictionaries = append(dictionaries, &dictionary{field: field})
	}
	return dictionaries
}

func digest(name []byte) [16]byte {
	sum := sha256.Sum256(name)
	return [16]byte(sum[:16])
}

// catchUp learns the names that were saved by other processes, or before this one started.
func (d *dictionary) catchUp(c *conn) error {
	end, err := countCodes(c, d.field)
	if err != nil {
		return err
	}
	if d.codes == nil || len(d.codes) > dictionaryMemory {
		d.codes = map[[16]byte]int64{}
	}
	from := max(d.saved, end-dictionaryMemory)
	d.saved = end
	return scanNames(c, d.field, from, end, func(code int64, name []byte) { d.codes[digest(name)] = code })
}

func countCodes(c *conn, field int) (n int64, err error) {
	err = c.get(`SELECT COALESCE(MAX(end_code), 0) FROM names WHERE field = $1`, []any{field}, &n)
	return n, err
}

// scanNames calls fn for the names with from <= code < to.
func scanNames(c *conn, field int, from, to int64, fn func(code int64, name []byte)) error {
	var (
		end, entries int64
		data         sql.RawBytes
	)
	return c.each(`SELECT end_code, entries, data FROM names WHERE field = $1 AND end_code > $2 AND end_code < $3 ORDER BY end_code`,
		[]any{field, from, to + blockSize}, []any{&end, &entries, &data}, func() error {
			d := decoder{rest: data}
			for code := end - entries; code < min(end, to) && d.err == nil; code++ {
				if name := d.bytes(); code >= from {
					fn(code, name)
				}
			}
			return d.err
		})
}

func (d *dictionary) code(name string) int64 {
	key := digest([]byte(name))
	code, ok := d.codes[key]
	if !ok {
		code = d.saved + d.added
		d.codes[key], d.added, d.fresh = code, d.added+1, appendBytes(d.fresh, name)
	}
	return code
}

func (d *dictionary) insertFresh(c *conn) error {
	if d.added == 0 {
		return nil
	}
	return c.exec(`INSERT INTO names (field, end_code, entries, data) VALUES ($1, $2, $3, $4)`, d.field, d.saved+d.added, d.added, d.fresh)
}

// settle keeps the fresh names if their block was stored, and otherwise withdraws their codes.
func (d *dictionary) settle(stored bool) {
	if stored {
		d.saved += d.added
	} else {
		for names := (decoder{rest: d.fresh}); names.more(); {
			delete(d.codes, digest(names.bytes()))
		}
	}
	d.added, d.fresh = 0, nil
}

// encodeColumn returns a codes part: the least code, then each entry's distance from it in the
// fewest whole bytes that hold them all, then padding that lets a reader always load 8 bytes.
func (d *dictionary) encodeColumn(values map[string]*[]uint16) []byte {
	var codes [blockSize]int64
	least, greatest := int64(math.MaxInt64), int64(0)
	for value, offsets := range values {
		code := d.code(value)
		least, greatest = min(least, code), max(greatest, code)
		for _, i := range *offsets {
			codes[i] = code
		}
	}
	least = min(least, greatest)
	width := (bits.Len64(uint64(greatest-least)) + 7) / 8
	column := make([]byte, blockSize*width+8)
	for i, code := range &codes {
		binary.LittleEndian.PutUint64(column[i*width:], uint64(max(code-least, 0)))
	}
	return append(appendInt(nil, least), column...)
}

// tallyPage is how many neighboring codes share one array in a tally.
const tallyPage = 4096

// A tally counts by code. It has arrays only for the ranges of codes that occur.
type tally []*[tallyPage]int

// addColumn counts the codes at the selected offsets of a codes part.
func (t tally) addColumn(part []byte, selected *bitmap) error {
	d := decoder{rest: part}
	least := uint64(d.int())
	column, width := d.rest, len(d.rest)/blockSize
	if len(column) != blockSize*width+8 || width > 8 {
		return errCorrupt
	}
	mask := uint64(1)<<(8*width) - 1
	for i := range selected.all() {
		code := least + binary.LittleEndian.Uint64(column[i*width:])&mask
		page := code / tallyPage
		if page >= uint64(len(t)) {
			return errCorrupt
		}
		if t[page] == nil {
			t[page] = new([tallyPage]int)
		}
		t[page][code%tallyPage]++
	}
	return nil
}
