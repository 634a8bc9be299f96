package bodyfield

import (
	"bytes"
	"encoding/hex"
	"io"
	"mime"
	"mime/multipart"
	"strings"

	"github.com/caddyguard/caddy-guard/engine"
)

const (
	urlencodedType = "application/x-www-form-urlencoded"
	multipartType  = "multipart/form-data"
)

func formValues(body []byte, contentTypes []string, name string) ([]string, error) {
	if len(body) == 0 {
		return nil, nil
	}
	if len(contentTypes) > 1 {
		return nil, engine.ErrUnreadableBody
	}
	contentType := strings.Join(contentTypes, "")
	lower := strings.ToLower(strings.TrimSpace(contentType))
	if strings.HasPrefix(lower, "multipart/") {
		return multipartValues(body, contentType, name)
	}
	// Many frameworks take either encoding for one endpoint.
	if mediaType, _, _ := strings.Cut(lower, ";"); strings.Contains(mediaType, "json") && !strings.Contains(mediaType, urlencodedType) {
		return jsonFormValues(body, lower, name)
	}
	// A body of any other type, or none, is a form to some and JSON to others,
	// and can be written to be both.
	values := urlencodedValues(string(body), name)
	if !bytes.HasPrefix(trimJSON(body), []byte("{")) {
		return values, nil
	}
	asJSON, err := jsonFormValues(body, lower, name)
	return append(values, asJSON...), err
}

// jsonFormValues finds the form field user[email] also as the JSON member
// email of user, which Rails and Laravel take for the same.
func jsonFormValues(body []byte, contentType, name string) ([]string, error) {
	values, err := jsonValues(body, contentType, []string{name})
	path := strings.FieldsFunc(name, func(c rune) bool { return c == '[' || c == ']' })
	if err != nil || len(path) < 2 {
		return values, err
	}
	nested, err := jsonValues(body, contentType, path)
	return append(values, nested...), err
}

// phpUnderscores are what PHP turns into "_" in a field's name.
var phpUnderscores = strings.NewReplacer(".", "_", " ", "_", "[", "_")

// sameField also accepts the spellings that frameworks fold into one name:
// another case (ASP.NET), the array form, and PHP's leading spaces, end at a
// NUL and underscores.
func sameField(key, name string) bool {
	key, _, _ = strings.Cut(key, "\x00")
	key = strings.TrimSpace(key)
	single := strings.TrimSuffix(key, "[]")
	return strings.EqualFold(key, name) || strings.EqualFold(single, name) || strings.EqualFold(phpUnderscores.Replace(single), name)
}

// spellsField is [sameField] for a key that is still escaped. Most keys differ in their first letter.
func spellsField(key, name string) bool {
	isLetter := func(text string) bool { return text != "" && 'a' <= text[0]|0x20 && text[0]|0x20 <= 'z' }
	if isLetter(key) && isLetter(name) && key[0]|0x20 != name[0]|0x20 {
		return false
	}
	return sameField(unescape(key), name)
}

func urlencodedValues(encoded, name string) []string {
	var values []string
	for pair := range strings.SplitSeq(encoded, "&") {
		if key, value, _ := strings.Cut(pair, "="); spellsField(key, name) {
			values = append(values, unescape(value))
		}
	}
	return values
}

// unescape decodes as the URL Standard does: a stray percent sign is itself.
func unescape(text string) string {
	if !strings.ContainsAny(text, "%+") {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '+' {
			c = ' '
		} else if c == '%' && i+2 < len(text) {
			var octet [1]byte
			if _, err := hex.Decode(octet[:], []byte(text[i+1:i+3])); err == nil {
				c, i = octet[0], i+2
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}

func multipartValues(body []byte, contentType, name string) ([]string, error) {
	_, params, err := mime.ParseMediaType(contentType)
	if err != nil || params["boundary"] == "" {
		return nil, engine.ErrUnreadableBody
	}
	var values []string
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a truncated body
			return values, nil
		}
		if err != nil || len(part.Header["Content-Disposition"]) != 1 {
			return values, engine.ErrUnreadableBody
		}
		_, disposition, err := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err != nil {
			return values, engine.ErrUnreadableBody
		}
		if !sameField(disposition["name"], name) {
			continue
		}
		value, err := io.ReadAll(part)
		if err != nil || !plainText(part.Header["Content-Type"], part.Header["Content-Transfer-Encoding"]) {
			return values, engine.ErrUnreadableBody
		}
		values = append(values, string(value))
	}
}
