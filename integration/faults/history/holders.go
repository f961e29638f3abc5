package history

import (
	"fmt"
	"slices"
	"sort"
)

// A holder is a run that has a durable lock or a unique key for one unbroken stretch of time. Only
// sightings of it are known: the stretch had begun by first, and had not ended before last.
type holder struct {
	id          string
	token       int64
	first, last Stamp
}

func (h *holder) String() string {
	return fmt.Sprintf("%s (token %d, seen by %d and after %d)", h.id, h.token, h.first, h.last)
}

// checkHolders finds two holders of a name of which each had begun before the other ended, and a
// holder whose token is not above that of one which came before it.
func (v *verdict) checkHolders(events []*Event, kind Kind, rule Rule) {
	type identity struct {
		name, id string
		token    int64
	}
	known, byName := map[identity]*holder{}, map[string][]*holder{}
	for _, e := range events {
		if e.Kind != kind {
			continue
		}
		key := identity{e.Name, e.ID, e.Token}
		if known[key] == nil {
			known[key] = &holder{id: e.ID, token: e.Token, first: e.At}
			byName[e.Name] = append(byName[e.Name], known[key])
		}
		known[key].last = max(known[key].last, e.Call)
	}
	for name, holders := range byName {
		latest, highest := slices.Clone(holders), slices.Clone(holders) // among the holders up to each
		for i, h := range holders {
			if i > 0 && latest[i-1].last > h.last {
				latest[i] = latest[i-1]
			}
			if i > 0 && highest[i-1].token > h.token {
				highest[i] = highest[i-1]
			}
			switch before := sort.Search(i, func(j int) bool { return holders[j].first >= h.last }) - 1; {
			case before < 0:
			case latest[before].last > h.first:
				v.add(rule, "%s is held by %v and %v", name, latest[before], h)
			case h.token != 0 && highest[before].token >= h.token:
				v.add(TokensRise, "%s: %v came after %v", name, h, highest[before])
			}
		}
	}
}
