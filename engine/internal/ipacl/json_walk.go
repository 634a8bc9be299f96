package ipacl

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

const (
	maxJSONDepth = 32
	maxJSONPaths = 100_000
)

// plainKeys hold nothing but entries wherever they stand. Beside other groups
// they are the list, as are the strings of a bare array.
var plainKeys = []string{"prefixes", "ipv6_prefixes", "ip_prefix", "ipv6_prefix", "ipv4Prefix", "ipv6Prefix", "cidr"}

// jsonPath is the values that one sequence of keys leads to, in any element of
// the arrays on the way. Its name is that sequence in gjson's syntax.
type jsonPath struct {
	group
	children map[string]*jsonPath
	key      string // the last, as columnKey spells it
	role     fieldRole
	plain    bool // every key is one of plainKeys
	inArray  bool
	opposed  bool // a key is the opposite verdict

	badValues    int
	firstBad     error
	firstBadLine int
	firstBadText string
}

// fieldRole is what a field's name says of its part in a record.
type fieldRole int

const (
	anyRole fieldRole = iota
	startRole
	endRole
	maskRole
	lengthRole // only where the address starts a network of that length
)

type jsonWalk struct {
	groups
	file     *jsonFile
	selector string
	document string
	start    int // of the document in the file
	line     int // of the last value that was found in the file

	paths     []*jsonPath // those of groups.all
	pathCount int
	// twoInRecord says that two fields of one record hold different addresses.
	twoInRecord bool
	isEmptyList bool
	// veto is why the record being read is not part of the list.
	veto error
}

func (w *jsonWalk) child(parent *jsonPath, key string, arrays int) (*jsonPath, error) {
	if p := parent.children[key]; p != nil {
		return p, nil
	}
	if w.pathCount++; w.pathCount > maxJSONPaths {
		return nil, w.errorAt(w.line, fmt.Errorf("the %s has more than %d different keys; pick the addresses with `select`, such as `select @values`", w.file.syntax, maxJSONPaths))
	}
	p := &jsonPath{key: columnKey(key), inArray: parent.inArray, plain: parent.plain && slices.Contains(plainKeys, key)}
	p.name = strings.TrimPrefix(parent.name+strings.Repeat(".#", arrays)+"."+gjson.Escape(key), ".")
	if p.meaning = parent.meaning; meaningOf(key) != "" {
		p.meaning += "." + meaningOf(key)
	}
	// An address block is no verdict.
	p.opposed = parent.opposed || meaningOf(key) != "block" && w.checkVerb(meaningOf(key)) != nil
	switch {
	case startName.MatchString(p.key):
		p.role = startRole
	case endName.MatchString(p.key):
		p.role = endRole
	case maskName.MatchString(p.key):
		p.role = maskRole
	case lengthName.MatchString(p.key):
		p.role = lengthRole
	}
	if parent.children == nil {
		parent.children = map[string]*jsonPath{}
	}
	parent.children[key] = p
	return p, nil
}

// locate finds a value's line. One that a selector has put together has that of the last.
func (w *jsonWalk) locate(v gjson.Result) (line int, inFile bool) {
	if v.Index < 0 || v.Index > len(w.document) || !strings.HasPrefix(w.document[v.Index:], v.Raw) {
		return w.line, false
	}
	w.line = w.file.lineAt(w.start + v.Index)
	return w.line, true
}

// value reads v, which is inside depth containers. The innermost of them, since
// the last key, are arrays.
func (w *jsonWalk) value(p *jsonPath, v gjson.Result, depth, arrays int) (err error) {
	p.inArray = p.inArray || arrays > 0
	switch {
	case depth > maxJSONDepth:
		return w.errorAt(w.line, fmt.Errorf("the %s is nested more than %d deep; pick the addresses with `select`", w.file.syntax, maxJSONDepth))
	case v.IsObject():
		return w.record(p, v, depth, arrays)
	case !v.IsArray():
		f := jsonField{path: p, value: v}
		f.parse()
		return w.field(f)
	}
	pair, isPair := pairOf(v)
	if isPair && p.key == "range" { // as nftables writes one
		return w.field(jsonField{path: p, value: v, entries: []iprange.Range{pair}})
	}
	count, addresses, others := 0, 0, 0
	v.ForEach(func(_, element gjson.Result) bool {
		if count++; looksLikeAddress(element.Str) {
			addresses++
		} else if element.Type == gjson.Number || element.Str != "" {
			others++
		}
		err = w.value(p, element, depth+1, arrays+1)
		return err == nil
	})
	if count == 0 && p.meaning == "" {
		_, inFile := w.locate(v) // a filter that matches nothing gives an empty array too
		w.isEmptyList = w.isEmptyList || inFile
	}
	// A selector nests arrays of its own, which are no rows of the file.
	isRow := arrays > 0 && w.selector == ""
	switch {
	case err != nil:
	case isPair && (arrays > 0 && isAligned(pair, 8) || isRow && sharedBits(pair) >= pair.First.BitLen()/2):
		return w.errorAt(w.line, fmt.Errorf("%s and %s may be two addresses or a range; write \"%[1]s-%[2]s\", or an object with start and end", pair.First, pair.Last))
	case isRow && addresses > 0 && others > 0:
		return w.errorAt(w.line, fmt.Errorf("%s has other values beside its addresses; write each entry as one string, or pick a column, as in `select #.0`", quote(v.Raw)))
	}
	return err
}

// pairOf reads an array of just two addresses, of which the second is the higher.
func pairOf(array gjson.Result) (pair iprange.Range, ok bool) {
	const longest = 256
	if len(array.Raw) > longest || strings.Count(array.Raw, ",") != 1 {
		return pair, false
	}
	pair.First, _ = netip.ParseAddr(array.Get("0").Str)
	pair.Last, _ = netip.ParseAddr(array.Get("1").Str)
	pair.First, pair.Last = iprange.Canonical(pair.First), iprange.Canonical(pair.Last)
	return pair, pair.First.IsValid() && pair.First.BitLen() == pair.Last.BitLen() && pair.First.Less(pair.Last)
}

// jsonField is a string, number or flag.
type jsonField struct {
	path    *jsonPath
	value   gjson.Result
	entries []iprange.Range
	problem error // why text that is meant as an entry is none
}

func (f *jsonField) parse() {
	text := strings.TrimSpace(f.value.Str)
	if len(text) > maxLineBytes {
		return
	}
	if r, size := iprange.LeadingRange(text); size > 0 && size == len(text) {
		f.entries = []iprange.Range{r}
	} else if f.path.plain && f.value.Type == gjson.String && text != "" {
		f.entries, f.problem = ParseEntry(text)
	} else if looksLikeAddress(text) {
		// Sentences and key fingerprints may start as an address does.
		if f.entries, f.problem = ParseEntry(text); strings.Contains(text, " ") && !holdsOnlyEntries(text) || strings.Count(text, ":") > 8 {
			f.problem = nil
		}
	}
	if strings.HasSuffix(f.path.key, "version") {
		f.entries, f.problem = nil, nil
	}
}

func (f *jsonField) isSingle() bool { return len(f.entries) == 1 && isSingle(f.entries[0]) }

var errNotText = errors.New("is no address; write entries as strings")

// field adds f to its group. A value that is no address is remembered, and is
// an error only if its group turns out to be one of addresses.
func (w *jsonWalk) field(f jsonField) error {
	p, meant := f.path, len(f.entries) > 0 || f.problem != nil
	if !meant && (f.value.Type == gjson.Null || f.value.Type == gjson.String && f.value.Str == "") {
		return nil
	}
	if meant && p.line == 0 {
		w.paths = append(w.paths, p)
		line, _ := w.locate(f.value)
		if err := w.include(&p.group, line); err != nil {
			return err
		}
	}
	if len(f.entries) > 0 && w.veto == nil {
		line, _ := w.locate(f.value)
		for _, r := range f.entries {
			if err := w.put(&p.group, line, r, false); err != nil {
				return err
			}
		}
		return nil
	}
	if p.badValues++; p.badValues == 1 {
		p.firstBadLine, _ = w.locate(f.value)
		switch p.firstBadText = fmt.Sprintf("%.256s", f.value.String()); {
		case len(f.entries) > 0:
			p.firstBad = fmt.Errorf("%w; or pick the other records with a filter in `select`", w.veto)
		case f.value.Type != gjson.String:
			p.firstBad = fmt.Errorf("%.40s %w", f.value.Raw, errNotText)
		default:
			_, err := ParseEntry(p.firstBadText)
			p.firstBad = cmp.Or(f.problem, err, fmt.Errorf("%s %w", quote(f.value.Str), errNotText))
		}
	}
	return nil
}

// record reads an object. Its fields may give an entry in pieces, or a verdict on it.
func (w *jsonWalk) record(p *jsonPath, object gjson.Result, depth, arrays int) (err error) {
	var fields, nested []jsonField
	defer func(outer error) { w.veto = outer }(w.veto)
	object.ForEach(func(key, value gjson.Result) bool {
		if looksLikeAddress(key.Str) && !strings.Contains(key.Str, " ") {
			err = w.keyedRecord(p, key, value, arrays)
			return err == nil
		}
		f := jsonField{value: value}
		if f.path, err = w.child(p, key.Str, arrays); err != nil {
			return false
		}
		if len(fields)+len(nested) > maxJSONPaths {
			err = w.errorAt(w.line, fmt.Errorf("an object in the %s repeats its keys without end; check the file", w.file.syntax))
			return false
		}
		if value.Type == gjson.JSON {
			nested = append(nested, f)
			return true
		}
		f.parse()
		fields = append(fields, f)
		w.veto = cmp.Or(w.veto, w.checkField(f.path.key, value.String()))
		// Spamhaus ends its feed with such a record, even when that is empty.
		w.isEmptyList = w.isEmptyList || depth == 0 && key.Str == "type" && value.Str == "metadata"
		return true
	})
	if err != nil {
		return err
	}
	fields = joinPieces(fields)
	var last []iprange.Range
	for _, f := range fields {
		if len(f.entries) > 0 {
			w.twoInRecord = w.twoInRecord || last != nil && last[0].First.Is4() == f.entries[0].First.Is4()
			last = f.entries
		}
		err = cmp.Or(err, w.field(f))
	}
	for _, f := range nested {
		if err == nil {
			err = w.value(f.path, f.value, depth+1, 0)
		}
	}
	return err
}

// keyedRecord reads a key that is an entry. Its value describes the entry.
func (w *jsonWalk) keyedRecord(parent *jsonPath, key, value gjson.Result, arrays int) error {
	p, err := w.child(parent, "@keys", arrays)
	if err != nil {
		return err
	}
	p.name, p.meaning = strings.Replace(p.name, `\@keys`, "@keys", 1), parent.meaning
	defer func(outer error) { w.veto = outer }(w.veto)
	value.ForEach(func(name, detail gjson.Result) bool {
		field := columnKey(name.Str)
		w.veto = cmp.Or(w.veto, w.checkField(field, detail.String()))
		isMore := maskName.MatchString(field) || value.Type == gjson.String && holdsOnlyEntries(detail.Str)
		if isMore && !strings.ContainsAny(key.Str, "/-") && w.selector == "" {
			w.veto = cmp.Or(w.veto, fmt.Errorf("%s beside %s would not be used; write the key as a CIDR or a range, or take the keys alone with `select @keys`",
				quote(detail.String()), quote(key.Str)))
		}
		return w.veto == nil
	})
	if value.Type == gjson.False {
		w.veto = contradiction{"false", w.allow}
	}
	f := jsonField{path: p, value: key}
	f.parse()
	return w.field(f)
}

// joinPieces makes one entry of a start and an end, or of an address and its
// length, and drops the fields that only repeat an entry.
func joinPieces(fields []jsonField) []jsonField {
	// A record with this many fields is a table of names, and has no pieces.
	const most = 64
	if len(fields) < 2 || len(fields) > most {
		return fields
	}
	find := func(wanted func(*jsonField) bool) *jsonField {
		for i := range fields {
			if fields[i].path != nil && wanted(&fields[i]) {
				return &fields[i]
			}
		}
		return nil
	}
	isNetmask := func(f *jsonField) bool { return f.maskLength() > 0 }
	if address := find(func(f *jsonField) bool { return f.isSingle() && f.path.role != endRole && !isNetmask(f) }); address != nil {
		addr, joint := address.entries[0].First, ""
		piece := find(func(f *jsonField) bool {
			length, err := strconv.Atoi(strings.TrimPrefix(f.value.String(), "/"))
			_, aligned := startsPrefix(addr, length)
			switch {
			case f.path.role == endRole && address.path.role == startRole && f.isSingle():
				joint = "-" + f.value.Str
			case isNetmask(f):
				joint = "/" + strconv.Itoa(f.maskLength())
			case err == nil && (f.path.role == maskRole || f.path.role == lengthRole && (aligned || f.path.key == "subnet" && length >= 8)):
				joint = "/" + strings.TrimPrefix(f.value.String(), "/")
			}
			return joint != ""
		})
		if piece != nil {
			address.entries, address.problem = ParseEntry(addr.String() + joint)
			piece.path = nil
		}
	}
	for i := range fields {
		f := &fields[i]
		if f.path == nil || len(f.entries) != 1 {
			continue
		}
		// Of two fields that say the same, the one that says it whole is kept.
		if find(func(other *jsonField) bool {
			return other != f && len(other.entries) == 1 && (isNetmask(f) ||
				other.entries[0] == f.entries[0] && (strings.Contains(other.value.Str, "/") || !strings.Contains(f.value.Str, "/")) ||
				f.isSingle() && !other.isSingle() && other.entries[0].First == f.entries[0].First)
		}) != nil {
			f.path = nil
		}
	}
	return slices.DeleteFunc(fields, func(f jsonField) bool { return f.path == nil })
}

// maskLength is 0 unless the field is named as a mask, and holds one of either family.
func (f *jsonField) maskLength() (length int) {
	if !f.isSingle() || f.path.role != maskRole && f.path.role != lengthRole {
		return 0
	}
	mask := f.entries[0].First
	for _, b := range mask.AsSlice() {
		length += bits.OnesCount8(b)
	}
	if length < 8 || netip.PrefixFrom(mask, length).Masked().Addr() != mask {
		return 0
	}
	return length
}
