package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/adminclient"
)

// decodeBody reads exactly one JSON object, and refuses fields it does not know.
func decodeBody[In any](r *http.Request) (in In, err error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, adminclient.MaxBody+1))
	if err != nil {
		return in, fmt.Errorf("reading the request body: %w", err)
	}
	if len(body) > adminclient.MaxBody {
		return in, failure(http.StatusRequestEntityTooLarge, errors.New("the request body is past the limit of 1 MiB: send less at a time"))
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if !bytes.HasPrefix(body, []byte("{")) {
		return in, errors.New("the request body must be a JSON object")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in); err != nil {
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			field := mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:]
			return in, fmt.Errorf("request body: the field %q cannot be a JSON %s", field, mismatch.Value)
		}
		return in, fmt.Errorf("request body: %s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if decoder.InputOffset() < int64(len(body)) {
		return in, errors.New("request body: there is more after the JSON object: send one object")
	}
	return in, nil
}
