package refusal

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"
	"unicode/utf8"
)

const (
	sslRequest    = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
	gssRequest    = "\x00\x00\x00\x08\x04\xd2\x16\x30"
	cancelRequest = "\x00\x00\x00\x10\x04\xd2\x16\x2e12345678"
	startup       = "\x00\x00\x00\x12\x00\x03\x00\x00user\x00ann\x00\x00"
	fatal28000    = "E\x00\x00\x00\x1eSFATAL\x00VFATAL\x00C28000\x00Mno\x00\x00"
)

func answer(protocol Protocol, sent string, notice Notice) string {
	var out bytes.Buffer
	_ = conversations[protocol](iotest.OneByteReader(strings.NewReader(sent)), &out, notice)
	return out.String()
}

func TestConversations(t *testing.T) {
	denied, limited := Notice{Message: "no"}, Notice{Message: "no", OverLimit: true}
	for _, tc := range []struct {
		name       string
		protocol   Protocol
		notice     Notice
		sent, want string
	}{
		{"startup", Postgres, denied, startup, fatal28000},
		{"limit", Postgres, limited, startup, strings.Replace(fatal28000, "28000", "53300", 1)},
		{"protocol 3.2", Postgres, denied, strings.Replace(startup, "\x03\x00\x00", "\x03\x00\x02", 1), fatal28000},
		{"both encryption requests", Postgres, denied, gssRequest + sslRequest + startup, "NN" + fatal28000},
		{"endless encryption requests", Postgres, denied, strings.Repeat(sslRequest, 9), "NN"},
		{"cancel request", Postgres, denied, cancelRequest, ""},
		{"cut short", Postgres, denied, startup[:12], ""},
		{"oversized", Postgres, denied, "\x7f" + startup[1:], ""},
		{"length below the header", Postgres, denied, "\x00\x00\x00\x04" + startup[4:], ""},
		{"direct TLS", Postgres, denied, "\x16\x03\x01\x02\x00\x01\x00\x01\xfc", ""},
		{"denied", MySQL, denied, "", "\x05\x00\x00\x00\xff\x6a\x04no"},
		{"limit", MySQL, limited, "", "\x05\x00\x00\x00\xff\x10\x04no"},
		{"looks like an SQL state", MySQL, Notice{Message: "#1"}, "", "\x06\x00\x00\x00\xff\x6a\x04 #1"},
		{"hello", ClickHouse, denied, "\x00", "\x02\xc3\x00\x00\x00\x0dDB::Exception\x02no\x00\x00"},
		{"HTTP", ClickHouse, denied, "GET / HTTP/1.1\r\n", ""},
	} {
		if got := answer(tc.protocol, tc.sent, tc.notice); got != tc.want {
			t.Errorf("%s, %s: answered %q, want %q", tc.protocol, tc.name, got, tc.want)
		}
	}
}

func checkLine(t *testing.T, line string) {
	t.Helper()
	if len(line) > 511 || !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl) {
		t.Fatalf("unsafe message %q", line)
	}
}

func addSeeds(f *testing.F, openings ...string) {
	for _, opening := range openings {
		f.Add(opening, "no")
		f.Add(opening, "#two\r\nlines\x00\x1b[2J\xff")
		f.Add(opening, "x"+strings.Repeat("é", 400))
	}
}

func FuzzPostgres(f *testing.F) {
	addSeeds(f, startup, gssRequest+sslRequest+startup, cancelRequest)
	f.Fuzz(func(t *testing.T, sent, message string) {
		got := answer(Postgres, sent, Notice{Message: message})
		got = strings.TrimPrefix(strings.TrimPrefix(got, "N"), "N")
		if got == "" {
			return
		}
		fields := strings.Split(got[5:], "\x00")
		if got[0] != 'E' || int(binary.BigEndian.Uint32([]byte(got[1:]))) != len(got)-1 || len(fields) != 6 {
			t.Fatalf("malformed error %q", got)
		}
		checkLine(t, fields[3][1:])
	})
}

func FuzzMySQL(f *testing.F) {
	addSeeds(f, "")
	f.Fuzz(func(t *testing.T, sent, message string) {
		got := answer(MySQL, sent, Notice{Message: message})
		if int(binary.LittleEndian.Uint32([]byte(got))) != len(got)-4 || strings.HasPrefix(got[7:], "#") {
			t.Fatalf("malformed error %q", got)
		}
		checkLine(t, got[7:])
	})
}

func FuzzClickHouse(f *testing.F) {
	addSeeds(f, "\x00\x11ClickHouse client", "POST /")
	f.Fuzz(func(t *testing.T, sent, message string) {
		got := answer(ClickHouse, sent, Notice{Message: message})
		if (got != "") != strings.HasPrefix(sent, "\x00") {
			t.Fatalf("answered %q to %q", got, sent)
		}
		if _, rest, found := strings.Cut(got, "DB::Exception"); found {
			length, size := binary.Uvarint([]byte(rest))
			if rest[size+int(length):] != "\x00\x00" {
				t.Fatalf("malformed exception %q", got)
			}
			checkLine(t, rest[size:][:length])
		}
	})
}
