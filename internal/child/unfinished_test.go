package child

import (
	"io"
	"slices"
	"strings"
	"testing"
)

func TestALineIsShownBeforeItsEnd(t *testing.T) {
	var seen []string
	o := output{
		unfinished: func(line Line) { seen = append(seen, "so far "+line.Text) },
		emit:       func(line Line) { seen = append(seen, line.Text) },
	}
	o.read(io.MultiReader(strings.NewReader("1%"), strings.NewReader("\r2%"), strings.NewReader("\n")), false)
	if want := []string{"so far 1%", "so far 1%\r2%", "1%\r2%"}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
}
