package store

import (
	"strconv"
	"strings"
)

// PageSize is how many of a map's outputs share a memo of KindPage.
const PageSize = 100

// PageKey is the key of a page of the outputs of the map that is stored under key.
func PageKey(key string, page int) string { return key + "-page-" + strconv.Itoa(page) }

// JoinPage gives the Output of a page. An item that has not succeeded has "".
func JoinPage(outputs []string) string { return strings.Join(outputs, "\n") }

// SplitPage is the reverse of JoinPage.
func SplitPage(page Step) []string { return strings.Split(page.Output, "\n") }

// ItemName is the name of the child for an item of a map.
func ItemName(mapName string, item int) string { return mapName + "/" + strconv.Itoa(item) }

// ItemOf is the reverse of ItemName. It reports false for a name that ItemName does not give.
func ItemOf(name string) (mapName string, item int, ok bool) {
	slash := strings.LastIndexByte(name, '/')
	item, _ = strconv.Atoi(name[slash+1:])
	mapName = name[:max(slash, 0)]
	return mapName, item, item >= 0 && ItemName(mapName, item) == name
}

// dropPaged deletes the memos of the items whose outputs are in the pages of a newer read. The write
// that put an output there deleted them.
func dropPaged(memos, newer map[string]Step) {
	pages := map[string][]string{}
	for key, memo := range newer {
		if memo.Kind == KindPage {
			pages[key] = SplitPage(memo)
		}
	}
	if len(pages) == 0 {
		return
	}
	for key, memo := range memos {
		if !memo.Item {
			continue
		}
		name, item, _ := ItemOf(memo.Name)
		if page := pages[PageKey(KeyOf(name), item/PageSize)]; item%PageSize < len(page) && page[item%PageSize] != "" {
			delete(memos, key)
			delete(memos, ResultKey(key))
		}
	}
}
