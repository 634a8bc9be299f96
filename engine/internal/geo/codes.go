package geo

import (
	"math"
	"strings"
)

// text lets one parser read configuration strings and file bytes without a copy.
type text interface{ ~string | ~[]byte }

// continent is an index into continents; 0 is none.
type continent uint8

// continents holds every assigned ISO 3166-1 code, and XK for Kosovo. A country
// that spans two continents is in one: Russia and Cyprus in Europe; Turkey,
// Kazakhstan and the Caucasus in Asia; Egypt in Africa.
var continents = [...]struct{ code, name, countries string }{
	{},
	{"AF", "Africa", `
		AO BF BI BJ BW CD CF CG CI CM CV DJ DZ EG EH ER ET GA GH GM GN GQ GW KE KM LR
		LS LY MA MG ML MR MU MW MZ NA NE NG RE RW SC SD SH SL SN SO SS ST SZ TD TG TN
		TZ UG YT ZA ZM ZW`},
	{"AN", "Antarctica", `
		AQ BV GS HM TF`},
	{"AS", "Asia", `
		AE AF AM AZ BD BH BN BT CC CN GE HK ID IL IN IO IQ IR JO JP KG KH KP KR KW KZ
		LA LB LK MM MN MO MV MY NP OM PH PK PS QA SA SG SY TH TJ TL TM TR TW UZ VN YE`},
	{"EU", "Europe", `
		AD AL AT AX BA BE BG BY CH CY CZ DE DK EE ES FI FO FR GB GG GI GR HR HU IE IM
		IS IT JE LI LT LU LV MC MD ME MK MT NL NO PL PT RO RS RU SE SI SJ SK SM UA VA
		XK`},
	{"NA", "North America", `
		AG AI AW BB BL BM BQ BS BZ CA CR CU CW DM DO GD GL GP GT HN HT JM KN KY LC MF
		MQ MS MX NI PA PM PR SV SX TC TT US VC VG VI`},
	{"OC", "Oceania", `
		AS AU CK CX FJ FM GU KI MH MP NC NF NR NU NZ PF PG PN PW SB TK TO TV UM VU WF
		WS`},
	{"SA", "South America", `
		AR BO BR CL CO EC FK GF GY PE PY SR UY VE`},
}

// country is any two letters, packed; 0 is none.
type country uint16

const countryCount = 26*26 + 1

var (
	// noCountry is the code that RFC 8805 and several databases use for "nowhere".
	noCountry = parseCountry("ZZ")

	continentOf = func() (table [countryCount]continent) {
		for i, c := range continents {
			for code := range strings.FieldsSeq(c.countries) {
				table[parseCountry(code)] = continent(i)
			}
		}
		return table
	}()

	// letterPairs is "AAABAC...ZZ", which country.String slices.
	letterPairs = func() string {
		var pairs []byte
		for i := range countryCount - 1 {
			pairs = append(pairs, 'A'+byte(i/26), 'A'+byte(i%26))
		}
		return string(pairs)
	}()
)

// letter returns 0 to 25 for an ASCII letter of either case, and more otherwise.
func letter(b byte) byte { return (b | 0x20) - 'a' }

// parseCountry returns 0 unless s is two letters. It does not check that they
// are assigned.
func parseCountry[T text](s T) country {
	if len(s) != 2 || letter(s[0]) >= 26 || letter(s[1]) >= 26 {
		return 0
	}
	return country(letter(s[0]))*26 + country(letter(s[1])) + 1
}

func (c country) assigned() bool { return continentOf[c] != 0 }

func (c country) String() string {
	if c == 0 {
		return ""
	}
	return letterPairs[2*c-2 : 2*c]
}

// parseContinent returns 0 unless s is a continent's code.
func parseContinent[T text](s T) continent {
	code := parseCountry(s).String()
	for i, c := range continents {
		if c.code == code {
			return continent(i)
		}
	}
	return 0
}

// region is the part of an ISO 3166-2 code after the hyphen, one to three
// letters or digits, as a number in base 37 with no zero digit; 0 is none.
type region uint16

const (
	regionDigits = " 0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	regionBase   = region(len(regionDigits))
)

// parseRegion checks only the shape: ISO 3166-2 changes every year, and real
// data uses codes that it never had.
func parseRegion[T text](s T) region {
	if len(s) > 3 {
		return 0
	}
	var r region
	for i := range len(s) {
		switch b := s[i]; {
		case b-'0' < 10:
			r = r*regionBase + region(b-'0') + 1
		case letter(b) < 26:
			r = r*regionBase + region(letter(b)) + 11
		default:
			return 0
		}
	}
	return r
}

func (r region) appendTo(b []byte) []byte {
	if r == 0 {
		return b
	}
	return append((r / regionBase).appendTo(b), regionDigits[r%regionBase])
}

// parseSubdivision reads a whole code such as "US-TX". It returns zeros for
// any other shape.
func parseSubdivision[T text](s T) (country, region) {
	if len(s) < len("FR-A") || s[2] != '-' {
		return 0, 0
	}
	c, r := parseCountry(s[:2]), parseRegion(s[3:])
	if c == 0 || r == 0 {
		return 0, 0
	}
	return c, r
}

// parseRegionOf reads a subdivision of c, written "TX" or "US-TX".
func parseRegionOf[T text](c country, s T) region {
	if owner, r := parseSubdivision(s); owner == c && r != 0 {
		return r
	}
	return parseRegion(s)
}

// parseASN reads "AS13335" or "13335", and returns 0 for anything else.
func parseASN[T text](s T) uint32 {
	if len(s) > 2 && s[0]|0x20 == 'a' && s[1]|0x20 == 's' {
		s = s[2:]
	}
	if len(s) > len("4294967295") {
		return 0
	}
	var n uint64
	for i := range len(s) {
		if s[i]-'0' > 9 {
			return 0
		}
		n = n*10 + uint64(s[i]-'0')
	}
	if n > math.MaxUint32 {
		return 0
	}
	return uint32(n)
}
