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
	if strings.Contains(lower, "json") {
		// Many frameworks take either encoding for one endpoint.
		return jsonValues(body, lower, []string{name})
	}
	// Some read a body of any other type, or none, as a form.
	return urlencodedValues(string(body), name), nil
}

// sameField also accepts the spellings that frameworks fold into one name:
// another case (ASP.NET), leading spaces (PHP) and the array form.
func sameField(key, name string) bool {
	key = strings.TrimSpace(key)
	return strings.EqualFold(key, name) || strings.EqualFold(strings.TrimSuffix(key, "[]"), name)
}

func urlencodedValues(encoded, name string) []string {
	var values []string
	for pair := range strings.SplitSeq(encoded, "&") {
		if key, value, _ := strings.Cut(pair, "="); sameField(unescape(key), name) {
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
		part, err := parts.NextPart()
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
		if err != nil {
			return values, engine.ErrUnreadableBody
		}
		values = append(values, string(value))
	}
}
