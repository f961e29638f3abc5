package crontab

import (
	"maps"
	"slices"
	"strings"
)

// checkChains checks the after options, once every entry has its name.
func (l *loader) checkChains() {
	byName := map[string]Entry{}
	for _, e := range l.table.Entries {
		byName[e.Name] = e
	}
	checked := map[string]bool{}
	for _, e := range l.table.Entries {
		switch before, known := byName[e.Options.After]; {
		case e.Options.After == "":
		case !known:
			l.errorf(e.Position, "after=%s names no entry; the nearest is %q", e.Options.After, nearestOf(e.Options.After, slices.Collect(maps.Keys(byName))))
		case before.Reboot:
			l.errorf(e.Position, "after=%s names an @reboot entry, which has no runs", e.Options.After)
		}
		var chain []string
		name := e.Name
		for ; name != "" && !checked[name]; name = byName[name].Options.After {
			checked[name], chain = true, append(chain, name)
		}
		if i := slices.Index(chain, name); i >= 0 {
			l.errorf(byName[name].Position, "the after options form a cycle: %.500s; remove one of them", strings.Join(append(chain[i:], name), " after "))
		}
	}
}
