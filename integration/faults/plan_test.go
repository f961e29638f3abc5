//go:build unix

package faults

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// A planner chooses the faults that strike together, and their victims.
type planner struct {
	random      *rand.Rand
	faults      []fault
	atOnce      int
	decks       map[target][]fault // what is left of each target's shuffled faults
	rollingBack bool
}

func newPlanner(seed uint64, faults []fault, atOnce int) *planner {
	return &planner{random: rand.New(rand.NewPCG(seed, 1)), faults: faults, atOnce: atOnce, decks: map[target][]fault{}}
}

// anyTarget is the deck of a round whose faults come one at a time.
const anyTarget target = -1

func (p *planner) faultsOf(t target) []fault {
	return slices.DeleteFunc(slices.Clone(p.faults), func(f fault) bool { return t != anyTarget && f.target != t })
}

// draw repeats no fault before all others of its target have come.
func (p *planner) draw(t target) fault {
	if len(p.decks[t]) == 0 {
		p.decks[t] = shuffled(p.random, p.faultsOf(t))
	}
	f := p.decks[t][0]
	p.decks[t] = p.decks[t][1:]
	return f
}

func shuffled[T any](random *rand.Rand, all []T) []T {
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// targets now and then leaves the servers out. A failover aborts all transactions and ends most
// leases, which would hide what the clients' faults leave behind.
func (p *planner) targets() []target {
	if p.atOnce == 1 {
		return []target{anyTarget}
	}
	all := append(slices.Repeat([]target{aClient}, p.atOnce), theServers, theChunks, theRelease)
	all = slices.DeleteFunc(all, func(t target) bool { return len(p.faultsOf(t)) == 0 })
	return shuffled(p.random, all)[:min(p.atOnce, len(all))]
}

// next returns the next strikes. It spares one client of this release, on which all work can resume.
func (p *planner) next(clients []*process) []strike {
	free := p.random.Perm(len(clients))
	take := func(released bool) int {
		i := slices.IndexFunc(free, func(slot int) bool { return clients[slot].released == released })
		slot := free[i]
		free = slices.Delete(free, i, i+1)
		return slot
	}
	take(false)
	var strikes []strike
	for _, t := range p.targets() {
		s := strike{fault: p.draw(t), random: rand.New(rand.NewPCG(p.random.Uint64(), 0))}
		if s.target == theRelease {
			// An upgrade that is complete is rolled back, and then made again.
			if !slices.ContainsFunc(free, func(slot int) bool { return clients[slot].released != p.rollingBack }) {
				p.rollingBack = !p.rollingBack
			}
			s.slot = take(!p.rollingBack)
		}
		strikes = append(strikes, s)
	}
	shuffled(p.random, free)
	for i := range strikes {
		if strikes[i].target == aClient {
			strikes[i].slot, free = free[0], free[1:]
		}
	}
	return strikes
}

func TestFaultsThatStrikeTogetherHaveVictimsOfTheirOwnAndSpareANewClient(t *testing.T) {
	t.Parallel()
	for atOnce := 1; atOnce <= 5; atOnce++ {
		p, struck, upgrades := newPlanner(1, allFaults(), atOnce), map[string]bool{}, 0
		clients := []*process{{}}
		for len(clients) < clientsFor(atOnce) {
			clients = append(clients, &process{spec: spec{released: true}})
		}
		for range 200 {
			spared, targets := slices.Clone(clients), map[target]int{}
			for _, s := range p.next(clients) {
				struck[s.id] = true
				if targets[s.target]++; s.target != aClient && targets[s.target] > 1 {
					t.Fatalf("%s shares its target with another of %d faults", s.id, atOnce)
				}
				if s.target == aClient || s.target == theRelease {
					if spared[s.slot] == nil {
						t.Fatalf("%s shares its victim with another of %d faults", s.id, atOnce)
					}
					spared[s.slot] = nil
				}
				if s.target == theRelease {
					clients[s.slot].released = !clients[s.slot].released
					if !slices.ContainsFunc(clients, func(c *process) bool { return c.released }) {
						upgrades++
					}
				}
			}
			if !slices.ContainsFunc(spared, func(c *process) bool { return c != nil && !c.released }) {
				t.Fatalf("%d faults have spared no new client", atOnce)
			}
		}
		if len(struck) != len(allFaults()) || upgrades < 2 {
			t.Errorf("with %d at once, %d upgrades were completed, and these faults came: %v", atOnce, upgrades, struck)
		}
	}
}
