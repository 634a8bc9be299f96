// Package bodyfield reads one field of a form or JSON request body and leaves
// the body intact for the upstream.
//
// A limit keyed on a field is dodged by any body that the upstream reads
// differently from us. So this package accepts whatever a common parser might
// accept, and refuses what two parsers could read in two ways.
package bodyfield

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/caddyguard/caddy-guard/engine"
)

// buffered replays what was read of a body, then goes on with the rest.
type buffered struct {
	head     bytes.Buffer
	replayed int
	// err ended the reading of rest; io.EOF means that head is all of it.
	err  error
	rest io.ReadCloser
}

func (b *buffered) Read(p []byte) (int, error) {
	if b.replayed < b.head.Len() {
		n := copy(p, b.head.Bytes()[b.replayed:])
		b.replayed += n
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.rest.Read(p)
}

func (b *buffered) Close() error { return b.rest.Close() }

// read returns the whole body, if it has at most maxBody bytes.
func read(r *http.Request, maxBody int64) ([]byte, error) {
	if r.Body == nil || r.Body == http.NoBody || r.ContentLength == 0 || opensWebSocket(r) {
		return nil, nil
	}
	if r.ContentLength > maxBody {
		return nil, engine.ErrBodyTooLarge
	}
	if !plainText(r.Header["Content-Type"], r.Header["Content-Encoding"]) {
		return nil, engine.ErrUnreadableBody
	}
	body, ok := r.Body.(*buffered)
	if !ok {
		body = &buffered{rest: r.Body}
		// A length that the client only claims reserves little.
		body.head.Grow(int(min(max(r.ContentLength, 0), 64<<10)) + bytes.MinRead)
		r.Body = body
	}
	if missing := maxBody + 1 - int64(body.head.Len()); body.err == nil && missing > 0 {
		_, body.err = io.CopyN(&body.head, body.rest, missing)
	}
	if _, capped := errors.AsType[*http.MaxBytesError](body.err); capped || int64(body.head.Len()) > maxBody {
		return nil, engine.ErrBodyTooLarge
	}
	if body.err != io.EOF { //nolint:errorlint // a wrapped EOF is a truncated body
		return nil, engine.ErrUnreadableBody
	}
	return body.head.Bytes(), nil
}

// opensWebSocket reports a WebSocket over HTTP/2 or 3. Its body is the stream,
// which stays silent until the request has been answered.
func opensWebSocket(r *http.Request) bool {
	return r.Method == http.MethodConnect &&
		(r.ProtoMajor == 2 && r.Header.Get(":protocol") == "websocket" || r.ProtoMajor == 3 && r.Proto == "websocket")
}

// Form returns a field of a urlencoded, multipart or JSON body. Frameworks look
// in the query of a posted form, and some let it win, so there the field counts
// when the body lacks it, and as a repeat when the two disagree.
func Form(r *http.Request, name string, maxBody int64) (string, error) {
	body, err := read(r, maxBody)
	if err != nil {
		return "", err
	}
	values, err := formValues(body, r.Header["Content-Type"], name)
	if len(values) > 0 || r.Method != http.MethodGet && r.Method != http.MethodHead {
		inQuery := urlencodedValues(r.URL.RawQuery, name)
		if len(values) != 1 || len(inQuery) != 1 || !strings.EqualFold(strings.TrimSpace(values[0]), strings.TrimSpace(inQuery[0])) {
			values = append(values, inQuery...)
		}
	}
	return only(values, err)
}

// JSON returns the string, number or boolean at a dotted path of a JSON body.
func JSON(r *http.Request, path string, maxBody int64) (string, error) {
	body, err := read(r, maxBody)
	if err != nil {
		return "", err
	}
	return only(jsonValues(body, r.Header.Get("Content-Type"), strings.Split(path, ".")))
}

// Filled reports whether a form or JSON body gives the field a value.
// A body that cannot be inspected fills nothing.
func Filled(r *http.Request, name string, maxBody int64) bool {
	// Other bodies may be streams, which must not be held up.
	contentType := strings.ToLower(r.Header.Get("Content-Type"))
	isJSON := isJSONDocument(contentType)
	if !isJSON && !strings.Contains(contentType, urlencodedType) && !strings.Contains(contentType, multipartType) {
		return false
	}
	body, err := read(r, maxBody)
	if err != nil {
		return false
	}
	var values []string
	if isJSON {
		values, _ = jsonValues(body, contentType, strings.Split(name, "."))
	} else {
		values, _ = formValues(body, r.Header["Content-Type"], name)
	}
	for _, value := range values {
		// An unticked checkbox is false in JSON.
		if strings.TrimSpace(value) != "" && (!isJSON || value != "false") {
			return true
		}
	}
	return false
}

// isJSONDocument leaves out the types of a stream of JSON messages, such as
// application/jsonl, whose sender may wait for an answer before it ends the body.
func isJSONDocument(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	_, subtype, _ := strings.Cut(strings.TrimSpace(mediaType), "/")
	name, suffixed := strings.CutSuffix(subtype, "+json")
	return subtype == "json" || suffixed && name != "connect" && name != "grpc" && name != "grpc-web" && name != "stream"
}

// Query returns the value of a query parameter, also from a query that net/url would
// refuse. Servers take the first or the last of two values, so those must be the same.
func Query(rawQuery, name string) (found string, err error) {
	seen := false
	for pair := range strings.SplitSeq(rawQuery, "&") {
		key, value, _ := strings.Cut(pair, "=")
		if !spellsField(key, name) {
			continue
		}
		if value = unescape(value); seen && value != found {
			return "", engine.ErrRepeatedField
		}
		found, seen = value, true
	}
	return found, nil
}

func only(values []string, err error) (string, error) {
	switch {
	case len(values) > 1:
		return "", engine.ErrRepeatedField
	case err != nil || len(values) == 0:
		return "", err
	}
	return values[0], nil
}
