// Package geo says where an address is and whether that place is on a list.
//
// A [Database] (a MaxMind DB file) and a [Geofeed] (RFC 8805) are compiled into
// range tables when they load; a [HeaderReader] reads what a CDN reports. Each
// yields a [Location], which [Places] judges. No lookup allocates.
package geo

import "strings"

// Location is what is known about a client's place and network. It is
// comparable, and the zero value means that nothing is known.
type Location struct {
	asn     uint32
	country country
	region  region
	// district is a subdivision of region, as a French department is. Only
	// databases with the GeoIP2 layout have one.
	district  region
	continent continent
}

// Country returns the ISO 3166-1 code, such as "US", or "".
func (l Location) Country() string { return l.country.String() }

// Subdivision returns the ISO 3166-2 code of the largest subdivision, such as
// "US-TX", or "".
func (l Location) Subdivision() string {
	if l.region == 0 {
		return ""
	}
	var buf [len("GB-ENG")]byte
	code := append(append(buf[:0], l.country.String()...), '-')
	return string(l.region.appendTo(code))
}

// Continent returns the two-letter continent code, such as "EU", or "".
func (l Location) Continent() string { return continents[l.continent].code }

// ASN returns the number of the client's autonomous system, or 0.
func (l Location) ASN() uint32 { return l.asn }

// Placed reports whether the location has a country or a continent.
func (l Location) Placed() bool { return l.country != 0 || l.continent != 0 }

// WithASN returns the same place on another network.
func (l Location) WithASN(asn uint32) Location {
	l.asn = asn
	return l
}

// completed derives a missing continent from the country, and drops
// subdivisions that have no country to belong to.
func (l Location) completed() Location {
	if l.country == 0 {
		l.region, l.district = 0, 0
	}
	if l.continent == 0 {
		l.continent = continentOf[l.country]
	}
	return l
}

func (l Location) fields() Fields {
	var f Fields
	if l.country != 0 {
		f |= FieldCountry
	}
	if l.region != 0 {
		f |= FieldSubdivision
	}
	if l.continent != 0 {
		f |= FieldContinent
	}
	if l.asn != 0 {
		f |= FieldASN
	}
	return f
}

// Fields is a set of the parts of a Location.
type Fields uint8

// The parts of a Location.
const (
	FieldCountry Fields = 1 << iota
	FieldSubdivision
	FieldContinent
	FieldASN
)

// fieldNames is in the order of the Fields bits.
var fieldNames = [...]string{"country", "subdivision", "continent", "asn"}

// String lists the fields by their configuration names: "country, asn".
func (f Fields) String() string {
	var names []string
	for bit, name := range fieldNames {
		if f&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	if names == nil {
		return "nothing"
	}
	return strings.Join(names, ", ")
}

// numbering gives each distinct value a small number, which a range table can
// hold. The zero value has the number 0.
type numbering[T comparable] struct {
	values  []T
	numbers map[T]uint32
}

func newNumbering[T comparable]() numbering[T] {
	var zero T
	return numbering[T]{values: []T{zero}, numbers: map[T]uint32{zero: 0}}
}

func (x *numbering[T]) number(value T) uint32 {
	n, ok := x.numbers[value]
	if !ok {
		n = uint32(len(x.values))
		x.numbers[value] = n
		x.values = append(x.values, value)
	}
	return n
}
