package runner

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tenure/tenure/runner/internal/failure"
)

// Limits, in bytes. Together with the store's they keep a run below the 16 MiB of a MongoDB document.
const (
	maxName     = failure.MaxName
	maxID       = 256
	maxValue    = 256 << 10
	maxProgress = 64 << 10
)

// encode gives v as JSON. It refuses now what could not be read back later.
func encode[T any](what string, v T, limit int) (string, error) {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return "", failure.Invalid("%s cannot be stored as JSON: %v", what, err)
	}
	text := strings.TrimSuffix(out.String(), "\n")
	if len(text) > limit {
		return "", failure.TooLarge("%s is %d bytes of JSON, and the limit is %d; store it elsewhere and pass a reference", what, len(text), limit)
	}
	if !utf8.ValidString(text) {
		return "", failure.Invalid("%s cannot be stored as JSON: it is not UTF-8", what)
	}
	if _, err := decode[T](what, text); err != nil {
		return "", err
	}
	if text == "{}" && allHidden(reflect.ValueOf(v)) {
		return "", failure.Invalid("%s cannot be stored as JSON: %T has no exported field, so it would come back empty", what, v)
	}
	return text, nil
}

// allHidden reports whether v is a struct that holds something, none of which JSON can see.
func allHidden(v reflect.Value) bool {
	v = reflect.Indirect(v)
	if v.Kind() != reflect.Struct || v.IsZero() || reflect.PointerTo(v.Type()).Implements(reflect.TypeFor[json.Marshaler]()) {
		return false
	}
	return !slices.ContainsFunc(reflect.VisibleFields(v.Type()), reflect.StructField.IsExported)
}

func decode[T any](what, text string) (T, error) {
	var v T
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		var none T
		return none, failure.Invalid("%s does not decode from JSON as %v: %v", what, reflect.TypeFor[T](), err)
	}
	return v, nil
}

// recode gives JSON as a T would write it, or unchanged if it is not a T's.
func recode[T any](text string) string {
	v, err := decode[T]("the value", text)
	if err != nil {
		return text
	}
	recoded, err := encode("the value", v, maxValue)
	if err != nil {
		return text
	}
	return recoded
}
