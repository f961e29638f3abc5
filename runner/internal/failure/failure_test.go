package failure

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tenure/tenure/runner/internal/store"
)

func TestAWrappedErrorKeepsItsClassAndGetsTheWholeMessage(t *testing.T) {
	t.Parallel()
	wrapped := Of(fmt.Errorf("charge: %w", ErrCancelled))
	if wrapped.Class != Final || *wrapped.Stored() != (store.Failure{Code: CodeCancelled, Message: "charge: cancelled"}) {
		t.Errorf("got %+v", *wrapped)
	}
	if ErrCancelled.Error() != "cancelled" {
		t.Errorf("the shared error has become %q", ErrCancelled)
	}
	if plain := Of(errors.New("broken")); plain.Class != Retryable || plain.Code != CodeError {
		t.Errorf("got %+v", *plain)
	}
}

func TestOnlyABadValueIsABadArgument(t *testing.T) {
	t.Parallel()
	for err, want := range map[error]bool{Invalid("bad"): true, TooLarge("large"): true, ErrLost: false, Panic("boom"): false} {
		if errors.Is(err, store.ErrInvalid) != want {
			t.Errorf("%v matches ErrInvalid: %v", err, !want)
		}
	}
}

func TestAStoredMessageIsShortAndValid(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"\xff", "x" + strings.Repeat("é", MaxMessage)} { // The second is cut inside a letter.
		got := Of(errors.New(text)).Stored().Message
		if !utf8.ValidString(got) || len(got) > MaxMessage+len("…") || strings.HasSuffix(got, "…") != (len(text) > MaxMessage) {
			t.Errorf("%d bytes are stored as %d, which end in %q", len(text), len(got), got[max(len(got)-8, 0):])
		}
	}
}

func TestANameIsShortPrintableText(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]bool{"$a.é": true, "12345": true, "": false, "123456": false, "a\nb": false, "\xff": false} {
		if err := CheckName("name", name, 5); (err == nil) != want || err != nil && !errors.Is(err, store.ErrInvalid) {
			t.Errorf("%q gives %v", name, err)
		}
	}
}
