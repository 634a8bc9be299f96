package logwalk

import (
	"net/url"
	"testing"
)

func FuzzAPlainURIIsReadAsTheServerReadsIt(f *testing.F) {
	for _, uri := range []string{"", "*", "/", "//a.test/x", "/a/../B_1-2.js?q=%zz&r=/?#x", "/?", "/??", "/a?b?", "http://a.test/"} {
		f.Add(uri)
	}
	for c := range 256 {
		text := string([]byte{byte(c)})
		f.Add("/a" + text + "b")
		f.Add("/a?" + text)
	}
	f.Fuzz(func(t *testing.T, uri string) {
		got := url.URL{Host: "left.test", RawPath: "/over"}
		if !readPlainURI(uri, &got) {
			return
		}
		if want, err := url.ParseRequestURI(uri); err != nil || got != *want {
			t.Errorf("%q is read as %#v, want %#v, %v", uri, got, want, err)
		}
	})
}
