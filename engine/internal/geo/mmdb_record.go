package geo

import (
	"errors"
	"math"
)

// The data types of the MaxMind DB format that recordReader tells apart.
const (
	kindExtended = 0
	kindPointer  = 1
	kindString   = 2
	kindUint16   = 5
	kindUint32   = 6
	kindMap      = 7
	kindInt32    = 8
	kindUint64   = 9
	kindUint128  = 10
	kindArray    = 11
	kindBool     = 14
	kindFloat    = 15
)

var (
	errBadRecord     = errors.New("a record is malformed")
	errTangledRecord = errors.New("its records take far more reading than a file of this size can need")
)

// scalar is a string or a number at the end of a path. text aliases the file.
type scalar struct {
	text   []byte
	number uint32
}

func (v scalar) asn() uint32 {
	if v.number != 0 {
		return v.number
	}
	return parseASN(v.text)
}

// recordReader finds a schema's paths in the data section of a MaxMind DB file.
//
// The maxminddb decoder bounds the work for one record, but a file can make each
// of millions of records cost that much. This reader has one budget for the
// whole file, and reads all paths in one pass without allocating.
type recordReader struct {
	data   []byte
	schema *schema
	values []scalar
	budget int64 // how many more items may be read
	err    error // once set, every item reads as empty
}

// item is the header of one value.
type item struct {
	kind int
	size int // the bytes of a scalar, the elements of a container, a pointer's target
	body int // where the payload or the first element starts
}

func (r *recordReader) location(offset int) (Location, error) {
	clear(r.values)
	r.collect(offset, &r.schema.root)
	return r.schema.location(r.values), r.err
}

// collect stores the scalars that the paths through s reach in the value at offset.
func (r *recordReader) collect(offset int, s *step) {
	it := r.resolve(offset)
	switch it.kind {
	case kindMap, kindArray:
		if len(s.next) > 0 {
			r.collectElements(it, s.next)
		}
	default:
		for _, slot := range s.slots {
			r.values[slot] = r.scalar(it)
		}
	}
}

func (r *recordReader) collectElements(container item, steps []*step) {
	at := container.body
	for i := 0; i < container.size && r.err == nil; i++ {
		var key []byte
		if container.kind == kindMap {
			key, at = r.key(at)
		}
		for _, s := range steps {
			if container.kind == kindMap && s.key == string(key) ||
				container.kind == kindArray && s.isIndex && (s.index == i || s.index == i-container.size) {
				r.collect(at, s)
			}
		}
		at = r.skip(at)
	}
}

// key returns the map key at offset, and the offset of its value.
func (r *recordReader) key(offset int) ([]byte, int) {
	it := r.item(offset)
	end := it.body + it.size
	if it.kind == kindPointer {
		end = it.body
		it = r.item(it.size)
	}
	if it.kind != kindString {
		r.fail(errBadRecord)
	}
	return r.bytes(it.body, it.size), end
}

func (r *recordReader) scalar(it item) scalar {
	switch it.kind {
	case kindString:
		return scalar{text: r.bytes(it.body, it.size)}
	case kindUint16, kindUint32, kindInt32, kindUint64, kindUint128:
		if it.size > 4 {
			return scalar{}
		}
		n := r.bigEndian(it.body, it.size)
		if it.kind == kindInt32 && n > math.MaxInt32 {
			return scalar{}
		}
		return scalar{number: n}
	}
	return scalar{}
}

// skip returns the offset after the value at offset. It follows no pointer and
// does not recurse, so nesting cannot exhaust the stack.
func (r *recordReader) skip(offset int) int {
	for pending := int64(1); pending > 0 && r.err == nil; pending-- {
		it := r.item(offset)
		offset = it.body
		switch it.kind {
		case kindMap:
			pending += 2 * int64(it.size)
		case kindArray:
			pending += int64(it.size)
		case kindPointer, kindBool:
		default:
			offset += len(r.bytes(offset, it.size))
		}
	}
	return offset
}

// resolve reads the item at offset, or the one that it points to.
func (r *recordReader) resolve(offset int) item {
	it := r.item(offset)
	if it.kind == kindPointer {
		if it = r.item(it.size); it.kind == kindPointer {
			r.fail(errBadRecord)
		}
	}
	return it
}

var (
	// pointerBias and sizeBias are added to a field that takes that many more bytes.
	pointerBias = [...]uint32{2: 2048, 3: 526336, 4: 0}
	sizeBias    = [...]int{1: 29, 2: 285, 3: 65821}
)

func (r *recordReader) item(offset int) item {
	if r.budget--; r.budget < 0 {
		r.fail(errTangledRecord)
	}
	if uint(offset) >= uint(len(r.data)) {
		r.fail(errBadRecord)
	}
	if r.err != nil {
		return item{}
	}
	control := r.data[offset]
	it := item{kind: int(control >> 5), size: int(control & 0x1f), body: offset + 1}
	switch it.kind {
	case kindPointer:
		n := it.size>>3 + 1
		target := r.bigEndian(it.body, n) + pointerBias[n]
		if n < 4 {
			target += uint32(control&7) << (8 * n)
		}
		return item{kind: kindPointer, size: int(target), body: it.body + n}
	case kindExtended:
		it.kind = int(r.bigEndian(it.body, 1)) + kindMap
		it.body++
		if it.kind == kindMap || it.kind > kindFloat {
			r.fail(errBadRecord)
		}
	}
	if n := it.size - 28; n > 0 {
		it.size = int(r.bigEndian(it.body, n)) + sizeBias[n]
		it.body += n
	}
	return it
}

func (r *recordReader) bigEndian(offset, size int) uint32 {
	var n uint32
	for _, b := range r.bytes(offset, size) {
		n = n<<8 | uint32(b)
	}
	return n
}

func (r *recordReader) bytes(offset, size int) []byte {
	if uint(offset) > uint(len(r.data)) || uint(size) > uint(len(r.data)-offset) {
		r.fail(errBadRecord)
		return nil
	}
	return r.data[offset : offset+size]
}

func (r *recordReader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}
