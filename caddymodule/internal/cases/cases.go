// Package cases reads the files of `caddy guard test`: requests, in order, each
// with what it must get.
package cases

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/logwalk"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

const (
	// MaxBytes bounds a file, since the library holds all of it as a tree.
	MaxBytes    = 4 << 20
	mostRepeats = 1_000_000
	// longestRun keeps the cases' clock within what a time can hold.
	longestRun = 100 * 365 * 24 * time.Hour
)

// Case is a request, and what it must get.
type Case struct {
	Name string
	// Line is where the case starts in its file.
	Line    int
	Request logwalk.Description
	// URL is the request's, without any password.
	URL string
	// After is how long passes before the first request. Repeat is how many are sent.
	After  time.Duration
	Repeat int
	// Status is the upstream's, or zero if the case gives none.
	Status int
	Expect Expectation
}

var required = []string{"name", "client", "url", "expect"}

// Read reads the cases of a file. Its errors start with the file's name and the line.
func Read(file string, data []byte) (all []Case, err error) {
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("%s: it is over the limit of %d MiB: split it, or use repeat", file, MaxBytes>>20)
	}
	var passed time.Duration
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s:%w; indent with spaces, and put a value that holds \": \" in quotes", file, fromLibrary(err, 1))
		}
		list := document.Content[0]
		if list.Kind != yaml.SequenceNode && list.Tag != "!!null" {
			return nil, fmt.Errorf("%s:%d: the file is not a list of cases: start each case with \"- name:\"", file, list.Line)
		}
		for _, node := range list.Content {
			c, err := readCase(node)
			if err == nil && c.After > longestRun-passed {
				err = fmt.Errorf("%d: after: the cases take more than 100 years in all: shorten it", c.Line)
			}
			if err != nil {
				return nil, fmt.Errorf("%s:%w", file, err)
			}
			all, passed = append(all, c), passed+c.After
		}
	}
	if len(all) == 0 {
		// To pass would approve a config that met no request.
		return nil, fmt.Errorf("%s: it has no cases: write a list of them, each with %s", file, strings.Join(required, ", "))
	}
	return all, nil
}

var libraryError = regexp.MustCompile(`^yaml: (?:unmarshal errors:\s*)?(?:line (\d+): )?(.*)`)

// fromLibrary starts an error with its line, or with this one if it names none.
func fromLibrary(err error, line int) error {
	parts := libraryError.FindStringSubmatch(err.Error())
	if parts == nil {
		return fmt.Errorf("%d: %w", line, err)
	}
	if parts[1] != "" {
		line, _ = strconv.Atoi(parts[1])
	}
	return fmt.Errorf("%d: bad YAML: %s", line, parts[2])
}

// readCase returns errors that start with their line.
func readCase(node *yaml.Node) (Case, error) {
	c := Case{Line: node.Line, Repeat: 1}
	var given map[string]yaml.Node
	if resolved(node).Kind != yaml.MappingNode {
		return c, fmt.Errorf("%d: a case is not a set of fields: write each as \"field: value\", starting with %s", node.Line, strings.Join(required, ", "))
	}
	if err := node.Decode(&given); err != nil {
		return c, fromLibrary(err, node.Line)
	}
	c.Request = logwalk.NewDescription()
	readers := c.fieldReaders()
	for _, name := range slices.SortedFunc(maps.Keys(given), func(a, b string) int { return given[a].Line - given[b].Line }) {
		value := given[name]
		read, known := readers[name]
		if !known {
			return c, fmt.Errorf("%d: a case has no field %.40q: %s", value.Line, name, suggest.Fix(fmt.Sprintf("%.40s", name), slices.Sorted(maps.Keys(readers))))
		}
		if err := read(resolved(&value)); err != nil {
			return c, fmt.Errorf("%d: %s: %w", value.Line, name, err)
		}
	}
	for _, name := range required {
		if _, ok := given[name]; !ok {
			return c, fmt.Errorf("%d: the case has no %s: every case needs %s", node.Line, name, strings.Join(required, ", "))
		}
	}
	c.completeBody()
	return c, nil
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// completeBody gives a body the method and the type that its client would send.
func (c *Case) completeBody() {
	r := &c.Request
	if r.Method == "" && r.Body != "" {
		r.Method = http.MethodPost
	} else if r.Method == "" {
		r.Method = http.MethodGet
	}
	if _, given := r.Header["Content-Type"]; given || r.Body == "" {
		return
	}
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if strings.ContainsAny(r.Body, "{[") && json.Valid([]byte(r.Body)) {
		r.Header.Set("Content-Type", "application/json")
	}
}

type fieldReader func(*yaml.Node) error

func (c *Case) fieldReaders() map[string]fieldReader {
	r := &c.Request
	return map[string]fieldReader{
		"name":   text(func(value string) error { c.Name = value; return nil }),
		"client": address(&r.Client),
		"peer":   address(&r.Peer),
		"url":    text(func(value string) (err error) { c.URL, err = r.SetURL(value); return err }),
		"method": text(r.SetMethod),
		"body":   text(func(value string) error { r.Body = value; return nil }),
		"repeat": number(&c.Repeat, 1, mostRepeats),
		"status": number(&c.Status, 100, 599),
		"expect": text(c.Expect.parse),
		"after": text(func(value string) (err error) {
			if c.After, err = caddy.ParseDuration(value); err != nil || c.After < 0 {
				return fmt.Errorf("%.40q is not a duration: write one with its unit, such as 90s, 15m or 2d", value)
			}
			return nil
		}),
		"headers": pairs("User-Agent: curl/8", func(name string, values []string) error {
			switch name = http.CanonicalHeaderKey(name); {
			case name == "Host":
				return errors.New("the host comes from the URL: write it there")
			case !httpguts.ValidHeaderFieldName(name):
				return fmt.Errorf("%.40q is not a header's name: write one such as User-Agent", name)
			}
			r.Header[name] = append(r.Header[name], values...)
			return nil
		}),
		"placeholders": pairs("http.auth.user.id: ann", func(name string, values []string) error {
			r.Placeholders[strings.Trim(name, "{}")] = strings.Join(values, ",")
			return nil
		}),
	}
}

var errNotText = errors.New("it is not one value: if it starts with { or [, put it in single quotes")

func text(use func(string) error) fieldReader {
	return func(node *yaml.Node) error {
		switch {
		case node.Kind != yaml.ScalarNode:
			return errNotText
		case node.Tag == "!!null", node.Value == "":
			return errors.New("it has no value: give one, or remove the line")
		}
		return use(node.Value)
	}
}

func address(into *string) fieldReader {
	return text(func(value string) error {
		parsed, err := netip.ParseAddr(value)
		if err != nil {
			return fmt.Errorf("%.60q is not an address: write one such as 203.0.113.8", value)
		}
		*into = parsed.Unmap().WithZone("").String()
		return nil
	})
}

func number(into *int, least, most int) fieldReader {
	return text(func(value string) (err error) {
		if *into, err = strconv.Atoi(value); err != nil || *into < least || *into > most {
			return fmt.Errorf("%.40q is not a whole number from %d to %d", value, least, most)
		}
		return nil
	})
}

// pairs reads names, each with a value, a list of values, or nothing.
func pairs(example string, use func(name string, values []string) error) fieldReader {
	return func(node *yaml.Node) error {
		var given map[string]yaml.Node
		if node.Kind != yaml.MappingNode || node.Decode(&given) != nil {
			return fmt.Errorf("it is not a set of different names with their values: write each on a line of its own, indented, such as %q", example)
		}
		for _, name := range slices.Sorted(maps.Keys(given)) {
			value := given[name]
			items := []*yaml.Node{resolved(&value)}
			if items[0].Kind == yaml.SequenceNode {
				items = items[0].Content
			}
			var values []string
			for _, item := range items {
				if item = resolved(item); item.Kind != yaml.ScalarNode {
					return fmt.Errorf("%.40s: %w", name, errNotText)
				} else if item.Tag != "!!null" {
					values = append(values, item.Value)
				}
			}
			if err := use(name, values); err != nil {
				return err
			}
		}
		return nil
	}
}
