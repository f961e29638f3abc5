package history

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/anishathalye/porcupine"
)

// A lease is valid from its grant until end: the deadline that its holder was
// told, also if the holder is frozen or dead by then, or else its release.
type lease struct {
	*Event
	end Stamp
}

func (l *lease) String() string {
	return fmt.Sprintf("%s (token %d, valid from %d to %d)", l.ID, l.Token, l.At, l.end)
}

// everValid is false for a lease that ran out before its holder saw it.
func (l *lease) everValid() bool { return l.end > l.At }

func (v *verdict) checkLeases(events []*Event) {
	byID, byName := map[string]*lease{}, map[string][]*lease{}
	for _, e := range events {
		switch l := byID[e.ID]; {
		case e.Kind == Grant:
			l = &lease{e, e.Until}
			byID[e.ID], byName[e.Name] = l, append(byName[e.Name], l)
		case e.Kind == Renew:
			l.end = max(l.end, e.Until)
		case e.Kind == Release && (e.Valid || e.At < l.end):
			l.end = e.At
		}
	}
	for name, leases := range byName {
		valid := slices.DeleteFunc(slices.Clone(leases), func(l *lease) bool { return !l.everValid() })
		v.checkLimit(WithinLimit, name, valid)
		if leases[0].Token != 0 {
			v.checkTokens(name, leases)
			v.checkExclusive(name, valid)
		}
	}
}

// checkRates takes each attempt for a lease that lasts as long as the rate's window.
func (v *verdict) checkRates(events []*Event) {
	byName := map[string][]*lease{}
	for _, e := range events {
		if e.Kind == Begin {
			byName[e.Name] = append(byName[e.Name], &lease{e, e.Until})
		}
	}
	for name, attempts := range byName {
		v.checkLimit(WithinRate, name, attempts)
	}
}

func (v *verdict) checkLimit(rule Rule, name string, valid []*lease) {
	var holders []*lease
	for _, l := range valid {
		holders = append(slices.DeleteFunc(holders, func(h *lease) bool { return h.end <= l.At }), l)
		weight := 0
		for _, h := range holders {
			weight += h.Weight
		}
		if slices.ContainsFunc(holders, func(h *lease) bool { return h.Limit > 0 && weight > h.Limit }) {
			v.add(rule, "%s is held by %v", name, holders)
		}
	}
}

// checkTokens holds for every mode: no token repeats, and a request made after
// a grant gets a higher token than that grant.
func (v *verdict) checkTokens(name string, leases []*lease) {
	seen := map[int64]*lease{}
	highest := make([]*lease, len(leases)) // among the grants up to each
	for i, l := range leases {
		if twin := seen[l.Token]; twin != nil {
			v.add(TokensRise, "%s: %v repeats the token of %v", name, l, twin)
		}
		seen[l.Token], highest[i] = l, l
		if i > 0 && highest[i-1].Token > l.Token {
			highest[i] = highest[i-1]
		}
		before, _ := slices.BinarySearchFunc(leases[:i], l.Call, func(l *lease, call Stamp) int { return cmp.Compare(l.At, call) })
		if before > 0 && highest[before-1].Token > l.Token {
			v.add(TokensRise, "%s: %v was asked for after the grant of %v", name, l, highest[before-1])
		}
	}
}

func (v *verdict) checkExclusive(name string, valid []*lease) {
	var chain [][]porcupine.Operation
	var last *lease
	for _, l := range valid {
		if l.Limit != 1 {
			continue
		}
		if last != nil && last.Token > l.Token {
			v.add(TokensRise, "%s: %v was granted after %v", name, l, last)
		}
		last = l
		chain = append(chain, []porcupine.Operation{
			{Input: mutex{l.Token, true}, Call: int64(cmp.Or(l.Call, l.At)), Return: int64(l.At)},
			{Input: mutex{l.Token, false}, Call: int64(l.end), Return: int64(l.end)},
		})
	}
	v.linearize(LockLinear, name, mutexModel(), chain)
}

// A mutex is both the state of an exclusive lock and the operation that leads to it.
type mutex struct {
	token int64
	held  bool
}

func mutexModel() porcupine.Model {
	return porcupine.Model{
		Init: func() any { return mutex{} },
		Step: func(state, input, _ any) (bool, any) {
			from, to := state.(mutex), input.(mutex)
			if to.held {
				return !from.held && to.token > from.token, to
			}
			return from.held && to.token == from.token, to
		},
	}
}
