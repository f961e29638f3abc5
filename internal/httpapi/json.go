package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"
)

// An integer is one as JSON Schema has it: also 30000.0 and 3e4, which is how
// many languages write the result of arithmetic.
type integer int64

func (n *integer) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*int64)(n))
	var f float64
	if err != nil && json.Unmarshal(data, &f) == nil && f == math.Trunc(f) && math.Abs(f) <= 1<<53 {
		*n, err = integer(f), nil
	}
	return err
}

func milliseconds(field string, ms *integer, usual, least, most time.Duration) (time.Duration, error) {
	if ms == nil {
		return usual, nil
	}
	if int64(*ms) < least.Milliseconds() || int64(*ms) > most.Milliseconds() {
		return 0, invalid("%s is %d, and must be from %d to %d milliseconds", field, *ms, least.Milliseconds(), most.Milliseconds())
	}
	return time.Duration(*ms) * time.Millisecond, nil
}

// decode is strict, since a misspelt field would give another lock than the client means.
func decode[T any](data []byte, into *T) error {
	if !utf8.Valid(data) {
		// The decoder would replace the bytes, and so make one name of several.
		return invalid("the JSON must be in UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mistyped.Field != "" {
		field := mistyped.Field[strings.LastIndex(mistyped.Field, ".")+1:]
		return invalid("%s cannot be this %.40s; GET /v1/openapi.yaml has the types", field, mistyped.Value)
	}
	if err != nil {
		return invalid("send one JSON object with the fields in /v1/openapi.yaml: %.100v", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return invalid("send one JSON object, and nothing after it")
	}
	return nil
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the client has gone.
}
