package store

import (
	"maps"
	"slices"
	"testing"
)

func TestAnEarlierCopyStillFitsWhenAMapHasFinishedItems(t *testing.T) {
	t.Parallel()
	const name = "a/map"
	item := func(i int) string { return KeyOf(ItemName(name, i)) }
	page := PageKey(KeyOf(name), 1)
	for what, c := range map[string]struct {
		outputs []string // of the items from 100 on
		fits    bool
	}{
		"the first has finished":           {[]string{"1", ""}, true},
		"it was deleted for another cause": {[]string{"", ""}, false},
	} {
		earlier := &Run{Steps: map[string]Step{ResultKey(item(100)): {Kind: KindResult}}}
		for _, i := range []int{0, 100, 101} {
			earlier.SetStep(item(i), Step{Name: ItemName(name, i), Item: true})
		}
		want := slices.Sorted(slices.Values([]string{item(0), item(101), page}))
		rest := &Run{Lease: Lease{Claims: 2}, Whole: &Counts{Steps: len(want)}}
		rest.SetStep(page, Step{Kind: KindPage, Output: JoinPage(c.outputs)})
		fits := rest.Complete(earlier)
		if got := slices.Sorted(maps.Keys(rest.Steps)); fits != c.fits || fits && !slices.Equal(got, want) {
			t.Errorf("%s: the copy fits: %v, and gives the memos %v", what, fits, got)
		}
	}
}

func TestOnlyAnItemsNameHasAnItem(t *testing.T) {
	t.Parallel()
	if name, item, ok := ItemOf(ItemName("a/7", 12)); name != "a/7" || item != 12 || !ok {
		t.Errorf("got item %d of %q, %v", item, name, ok)
	}
	for _, name := range []string{"", "7", "a", "a/", "a/07", "a/+7", "a/-1", "a/7/b"} {
		if _, _, ok := ItemOf(name); ok {
			t.Errorf("%q is taken for an item", name)
		}
	}
}
