package child

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func TestSecretsAreMaskedHoweverReadsSplitThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching("[ab\n]{0,40}").Draw(t, "text")
		long, short := rapid.StringMatching("[ab\n]{4,5}").Draw(t, "long"), rapid.StringMatching("[ab]{2,3}").Draw(t, "short")
		want := strings.NewReplacer(long, Masked, short, Masked).Replace(text)
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			if got, err := io.ReadAll(mask(r, []string{short, "", long})); string(got) != want || err != nil {
				t.Fatalf("got %q (%v), want %q", got, err, want)
			}
		}
	})
}
