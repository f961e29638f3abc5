package history

import (
	"cmp"
	"slices"

	"github.com/anishathalye/porcupine"
)

// A count is the state of a counter. It names its last writer, so that later
// reads tell whether an increment without an answer was applied.
type count struct {
	n      int64
	writer string
}

type increment struct {
	read   Event // the last one, since a transaction may be tried again
	answer Event // zero if the outcome is unknown
}

func (v *verdict) checkCounters(events []*Event) {
	increments := map[string]*increment{}
	seenAt := map[string]Stamp{} // when each increment's value was first read
	var ends []Event
	for _, e := range events {
		switch e.Kind {
		case Read:
			increments[e.ID] = &increment{read: *e}
		case Counter:
			ends = append(ends, *e)
		case Wrote, Refused:
			if inc := increments[e.ID]; inc != nil {
				inc.answer = *e
			}
		}
		if (e.Kind == Read || e.Kind == Counter) && seenAt[e.Value] == 0 {
			seenAt[e.Value] = e.At
		}
	}
	for _, end := range ends {
		var applied []*increment
		for id, inc := range increments {
			switch seen := seenAt[id] != 0; {
			case inc.read.Name != end.Name:
			case inc.answer.Kind == Wrote && !seen:
				v.add(NoLostWrite, "%s: nobody saw %s, which wrote %d", end.Name, id, inc.read.Count+1)
				applied = append(applied, inc)
			case inc.answer.Kind == Refused && seen:
				v.add(NoFencedWrite, "%s: %s was refused, and yet wrote %d", end.Name, id, inc.read.Count+1)
			case seen:
				// The history may stamp an answer, or a read, long after the write.
				inc.answer.At = cmp.Or(inc.answer.At, seenAt[id])
				applied = append(applied, inc)
			}
		}
		if end.Writes != end.Count {
			v.add(NoLostWrite, "%s is at %d after %d increments", end.Name, end.Count, end.Writes)
		}
		v.linearize(CounterLinear, end.Name, counterModel(), counterChain(applied, end))
	}
}

// A swap is an increment: it moves the counter from what it read.
type swap struct{ from, to count }

func counterChain(applied []*increment, end Event) [][]porcupine.Operation {
	slices.SortFunc(applied, func(a, b *increment) int { return cmp.Compare(a.read.Count, b.read.Count) })
	chain := [][]porcupine.Operation{{{Input: swap{from: count{n: -1}}}}} // the counter's creation
	for _, inc := range applied {
		r := inc.read
		chain = append(chain, []porcupine.Operation{{
			Input: swap{count{r.Count, r.Value}, count{r.Count + 1, r.ID}}, Call: int64(r.Call), Return: int64(inc.answer.At),
		}})
	}
	last := swap{count{end.Count, end.Value}, count{n: -2}}
	return append(chain, []porcupine.Operation{{Input: last, Call: int64(end.At), Return: int64(end.At)}})
}

// counterModel begins with no state, since a window can begin at any count.
func counterModel() porcupine.Model {
	return porcupine.Model{
		Init: func() any { return nil },
		Step: func(state, input, _ any) (bool, any) {
			op := input.(swap)
			return state == nil || state == op.from, op.to
		},
	}
}
