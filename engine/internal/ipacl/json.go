package ipacl

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// jsonStart does not match a title in brackets.
var jsonStart = regexp.MustCompile(`^(\{|\[\s*(["{\[\]]|$))`)

// findJSON returns text from its first line that is no comment, if JSON starts there.
func findJSON(text string) (document string, ok bool) {
	for {
		if text = strings.TrimLeft(text, " \t\n"); !strings.HasPrefix(text, "#") && !strings.HasPrefix(text, "//") {
			return text, jsonStart.MatchString(text)
		}
		_, text, _ = strings.Cut(text, "\n")
	}
}

// jsonFile is one JSON document, or one a line.
type jsonFile struct {
	*collector
	// syntax is JSON or YAML, and written the text in that syntax. Both are for messages.
	syntax, written string

	text      string
	documents [][2]int // where each starts and ends
	offset    int
	lines     int // line ends before offset
}

func readJSON(text string, linesAbove int, c *collector) error {
	return (&jsonFile{collector: c, syntax: "JSON", written: text, text: text, lines: linesAbove}).read()
}

// read takes every string that is an address, wherever it stands. Those
// under one path are a group, and groups that mean different things need `select`.
func (f *jsonFile) read() error {
	if err := f.split(); err != nil {
		return err
	}
	if len(f.documents) == 1 && len(f.selectors) == 0 && reportsFailure(f.text) && holdsAddress(f.text) {
		return f.errorAt(f.lineAt(0), fmt.Errorf("the %s reports an error, so an address in it is no list; download it again. It starts %s", f.syntax, quote(f.written)))
	}
	for _, selector := range f.selectors {
		w, err := f.walk(selector)
		if err == nil && (len(w.all) > 0 || w.isEmptyList) {
			f.selected = append(f.selected, selector)
			err = w.choose()
		}
		if err != nil {
			return err
		}
	}
	if len(f.selected) > 0 {
		return nil
	}
	switch w, err := f.walk(""); {
	case err != nil:
		return err
	case len(f.selectors) > 0:
		return w.nothingSelected()
	case len(w.all) == 0 && !w.isEmptyList:
		return f.errorAt(f.lineAt(0), fmt.Errorf("the %s holds no address; it starts %s", f.syntax, quote(f.written)))
	default:
		return w.choose()
	}
}

// reportsFailure recognises an API's error, which may name the address that asked.
func reportsFailure(document string) bool {
	const longest = 4 << 10
	if len(document) > longest {
		return false
	}
	fields := gjson.GetMany(document, "error", "errors.0", "success")
	return fields[0].Str != "" || fields[0].IsObject() || fields[0].Type == gjson.True || fields[1].Exists() || fields[2].Type == gjson.False
}

// split fails on malformed JSON even with skip_bad_lines, since what follows is unknown.
func (f *jsonFile) split() error {
	decoder := json.NewDecoder(strings.NewReader(f.text))
	for document := json.RawMessage(nil); ; {
		var syntax *json.SyntaxError
		switch err := decoder.Decode(&document); {
		case err == nil:
			end := int(decoder.InputOffset())
			f.documents = append(f.documents, [2]int{end - len(document), end})
		case errors.Is(err, io.EOF):
			return nil
		case errors.As(err, &syntax):
			at := max(int(syntax.Offset)-1, int(decoder.InputOffset()))
			return f.errorAt(f.lineAt(min(at, len(f.text))), fmt.Errorf("bad JSON: %w", err))
		default:
			return f.errorAt(f.lineAt(len(strings.TrimRight(f.text, " \t\n"))), errors.New("the JSON is cut short; download the file again"))
		}
		if len(f.documents) > 2*f.maxEntries {
			return f.errorAt(f.lineAt(int(decoder.InputOffset())), f.tooManyEntries())
		}
	}
}

func (f *jsonFile) lineAt(offset int) int {
	if offset < f.offset {
		f.lines -= strings.Count(f.text[offset:f.offset], "\n")
	} else {
		f.lines += strings.Count(f.text[f.offset:offset], "\n")
	}
	f.offset = offset
	return f.lines + 1
}

// walk collects the groups in what selector picks, or in everything.
func (f *jsonFile) walk(selector string) (*jsonWalk, error) {
	w := &jsonWalk{groups: groups{collector: f.collector}, file: f, selector: selector}
	root := &jsonPath{group: group{name: selector}, plain: true}
	documents := f.documents
	if strings.HasPrefix(selector, "..") { // gjson's way to take the lines as one array
		documents = [][2]int{{0, len(f.text)}}
	}
	for _, document := range documents {
		w.start, w.document = document[0], f.text[document[0]:document[1]]
		w.line = f.lineAt(w.start)
		value := gjson.Parse(w.document)
		if selector != "" {
			value = gjson.Get(w.document, selector)
		}
		if err := w.value(root, value, 0, 0); err != nil {
			return nil, err
		}
	}
	return w, nil
}

// choose adds the groups to the list, if they all mean the same.
func (w *jsonWalk) choose() error {
	chosen := w.paths
	// A lone address beside a list says who asked for it, or who made it.
	isMixed := slices.ContainsFunc(w.paths, func(p *jsonPath) bool { return p.inArray != w.paths[0].inArray })
	if w.differ() || w.twoInRecord || isMixed {
		chosen = slices.DeleteFunc(slices.Clone(w.paths), func(p *jsonPath) bool { return !p.plain || w.selector != "" })
		if len(chosen) == 0 {
			return w.several()
		}
		if i := slices.IndexFunc(w.paths, func(p *jsonPath) bool { return !p.plain }); i >= 0 {
			w.warn(w.paths[i].line, fmt.Sprintf("read the addresses under %s, and not those under %s; add `select` to say which are the list",
				quote(chosen[0].name), quote(w.paths[i].name)))
		}
	}
	for _, p := range chosen {
		if p.opposed {
			return w.errorAt(p.line, fmt.Errorf("the name of the group contradicts %s_file; to use it all the same, add `select %s`", verb(w.allow), quote(p.name)))
		}
		for range p.badValues {
			if err := w.bad(p.firstBadLine, p.firstBadText, p.firstBad); err != nil {
				return err
			}
		}
		if w.use(&p.group); w.entries.Len() > w.maxEntries {
			return w.errorAt(p.line, w.tooManyEntries())
		}
	}
	return nil
}
