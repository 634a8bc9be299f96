package challenge

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestTemplatesAsPeopleSaveThem(t *testing.T) {
	const clean = "<h1>Grüße {puzzle} {script}</h1>{guard.challenge}<footer>"
	want, err := ParseTemplate([]byte(clean))
	if err != nil || *want != [2]string{"<h1>Grüße {puzzle} {script}</h1>", "<footer>"} {
		t.Fatalf("got %+v, %v", want, err)
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, file := range []string{"\ufeff" + clean, wide} {
		if got, err := ParseTemplate([]byte(file)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives another page, or %v", file, err)
		}
	}
	for file, problem := range map[string]string{
		"":                      "0 times",
		clean + clean:           "2 times",
		"Gr\xfc\xdfe " + Marker: "save it as UTF-8",
		wide[2:]:                "save it as UTF-8",
		Marker + strings.Repeat(" ", mostTemplate): "under 256 KiB",
	} {
		if _, err := ParseTemplate([]byte(file)); err == nil || !strings.Contains(err.Error(), problem) {
			t.Errorf("%.40q: got %v, want %q", file, err, problem)
		}
	}
}

func TestATemplateMustLetTheScriptRun(t *testing.T) {
	policy := func(text string) string {
		return `<!doctype html><META HTTP-EQUIV="content-security-policy" content="` + text + `"><h1>Hello</h1>` + Marker
	}
	for file, problem := range map[string]string{
		"<p>\n<!-- " + Marker + " -->":                               "line 2: ",
		"<noscript>" + Marker + "</noscript>":                        "move it into the body",
		"<template><p>" + Marker + "</template>":                     "move it into the body",
		"<textarea>" + Marker + "</textarea>":                        "move it into the body",
		"<title>" + Marker + "</title>":                              "move it into the body",
		"<script>const a = `" + Marker + "`</script>":                "move it into the body",
		"<div title='" + Marker + "'>":                               "move it into the body",
		"<style>p { color: red }" + Marker:                           "move it into the body",
		policy("default-src 'self'"):                                 "default-src in its",
		policy("script-src"):                                         "script-src in its",
		policy("script-src 'unsafe-inline' 'nonce-a'"):               "script-src in its",
		policy("script-src 'none'; script-src 'unsafe-inline'"):      "script-src in its",
		policy("script-src 'unsafe-inline'; script-src-elem 'self'"): "script-src-elem in its",
		policy("form-action 'none'"):                                 "form-action in its",

		policy("default-src 'none'; script-src 'self' 'unsafe-inline'; form-action 'self'"): "",
		policy("img-src 'self'"): "",
		"<!-- <meta http-equiv=Content-Security-Policy content=default-src> --><table><td>" + Marker: "",
		"<form><p>" + Marker + "</form>": "",
	} {
		if _, err := ParseTemplate([]byte(file)); (err == nil) != (problem == "") || err != nil && !strings.Contains(err.Error(), problem) {
			t.Errorf("%q: got %v, want %q", file, err, problem)
		}
	}
}
