package ipacl

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxYAMLBytes is low because the library holds a whole document, at some 200 bytes for each value.
const maxYAMLBytes = 4 << 20

var (
	// yamlStart matches a first line: a marker, an item or a key.
	yamlStart = regexp.MustCompile(`^(%YAML |---(\s|$)|-(\s|$)|("[^"]*"|'[^']*'|[^\s,;]+|[\w -]+):(\s|$))`)
	// yamlNesting matches a line that no other format has: an item, an inner key, or a key with brackets.
	yamlNesting = regexp.MustCompile(`^(\s*-\s+\S|\s+\S+:(\s|$)|\S+:\s+([&!]\S+\s+)?[\[{])`)
	yamlError   = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	// clashRule is how Clash's rule sets name a network among rules of other types.
	clashRule = regexp.MustCompile(`^(?:SRC-)?IP-CIDR6?, ?([^,]+)(?:, ?no-resolve)?$`)
)

// isYAML tells YAML from a list under a title that ends in a colon, and from
// the exports that have `name: value` lines.
func isYAML(text string) bool {
	const window = 64 << 10
	started, nested := false, false
	for line := range strings.Lines(text[:min(len(text), window)]) {
		line = strings.TrimRight(line, " \t\n")
		content := withoutComment(line)
		word, _ := cutWord(content)
		switch {
		case content == "":
			continue
		case !started && (!yamlStart.MatchString(content) || findExport(content, text) != nil):
			return false
		case !nested && looksLikeAddress(line) && !strings.HasSuffix(word, ":"):
			return false
		}
		started, nested = true, nested || yamlNesting.MatchString(line)
	}
	return nested
}

// readYAML reads YAML as the JSON that says the same.
func readYAML(text string, c *collector) error {
	if len(text) > maxYAMLBytes {
		return fmt.Errorf("%s: the YAML is over the limit of %d MiB; convert it to JSON, or to one entry a line", c.path, maxYAMLBytes>>20)
	}
	w := yamlAsJSON{line: 1}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return (&jsonFile{collector: c, syntax: "YAML", written: text, text: w.text.String()}).read()
		case err != nil:
			// Like malformed JSON, it fails even with skip_bad_lines, since what follows is unknown.
			line := 1
			if found := yamlError.FindStringSubmatch(err.Error()); found != nil && found[1] != "" {
				line, _ = strconv.Atoi(found[1])
			}
			return c.errorAt(line, fmt.Errorf("bad YAML: %s; indent with spaces, and close every quote and bracket", yamlError.ReplaceAllString(err.Error(), "")))
		}
		if err := w.write(document.Content[0], 0); err != nil {
			return c.errorAt(w.line, err)
		}
		w.text.WriteByte(' ')
	}
}

// yamlAsJSON writes each value on the line that it had, so that messages name the right lines.
type yamlAsJSON struct {
	text strings.Builder
	line int
	// merged counts the keys that merges have looked at, which need not add to text.
	merged int
}

var errYAMLGrows = errors.New("the YAML is nested too deeply, or its aliases repeat too much; write the entries out")

func (w *yamlAsJSON) write(node *yaml.Node, depth int) error {
	if depth > 2*maxJSONDepth || w.text.Len() > 4*maxYAMLBytes {
		return errYAMLGrows
	}
	for ; w.line < node.Line; w.line++ {
		w.text.WriteByte('\n')
	}
	switch node.Kind {
	case yaml.AliasNode:
		return w.write(node.Alias, depth+1)
	case yaml.SequenceNode:
		w.text.WriteByte('[')
		for i, item := range node.Content {
			if i > 0 {
				w.text.WriteByte(',')
			}
			if err := w.write(item, depth+1); err != nil {
				return err
			}
		}
		w.text.WriteByte(']')
	case yaml.MappingNode:
		return w.writeMapping(node, depth)
	default:
		w.text.WriteString(scalarAsJSON(node))
	}
	return nil
}

func (w *yamlAsJSON) writeMapping(node *yaml.Node, depth int) error {
	pairs, err := w.pairsOf(node, depth)
	if err != nil {
		return err
	}
	w.text.WriteByte('{')
	for i, pair := range pairs {
		if i > 0 {
			w.text.WriteByte(',')
		}
		if pair[0].Kind != yaml.ScalarNode {
			return errors.New("a key in the YAML is not a plain text; put it in quotes")
		}
		if err := w.write(&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: pair[0].Value, Line: pair[0].Line}, depth); err != nil {
			return err
		}
		w.text.WriteByte(':')
		if err := w.write(pair[1], depth+1); err != nil {
			return err
		}
	}
	w.text.WriteByte('}')
	return nil
}

// pairsOf returns a mapping's keys and values, and then those that `<<` merges in under other keys.
func (w *yamlAsJSON) pairsOf(node *yaml.Node, depth int) (pairs [][2]*yaml.Node, err error) {
	if depth > 2*maxJSONDepth || w.merged > maxYAMLBytes {
		return nil, errYAMLGrows
	}
	var sources []*yaml.Node
	switch node.Kind {
	case yaml.AliasNode:
		sources = []*yaml.Node{node.Alias}
	case yaml.SequenceNode:
		sources = node.Content
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			if pair[0].Tag == "!!merge" {
				sources = append(sources, pair[1])
			} else {
				pairs = append(pairs, [2]*yaml.Node(pair))
			}
		}
	}
	if sources == nil {
		return pairs, nil
	}
	taken := map[string]bool{}
	for _, pair := range pairs {
		taken[pair[0].Value] = true
	}
	for _, source := range sources {
		more, err := w.pairsOf(source, depth+1)
		if err != nil {
			return nil, err
		}
		w.merged += 1 + len(more)
		for _, pair := range more {
			if !taken[pair[0].Value] {
				pairs, taken[pair[0].Value] = append(pairs, pair), true
			}
		}
	}
	return pairs, nil
}

func scalarAsJSON(node *yaml.Node) string {
	value := node.Value
	switch node.Tag {
	case "!!null":
		return "null"
	case "!!bool", "!!int", "!!float":
		if literal := strings.ToLower(value); node.Style == 0 && json.Valid([]byte(literal)) {
			return literal
		}
	}
	if strings.Contains(value, "IP-CIDR") {
		value = clashRule.ReplaceAllString(value, "$1")
	}
	quoted, _ := json.Marshal(value) // a string always encodes
	return string(quoted)
}
