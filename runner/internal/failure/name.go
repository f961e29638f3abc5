package failure

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tenure/tenure/runner/internal/store"
)

// CheckName refuses a name or an id that would be hard to show or to find again.
func CheckName(what, name string, limit int) error {
	switch {
	case name == "":
		return store.Invalid("the %s is empty", what)
	case len(name) > limit:
		return store.Invalid("the %s is %d bytes, and the limit is %d", what, len(name), limit)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return store.Invalid("the %s %q must be UTF-8 without control characters", what, name)
	}
	return nil
}
