package history

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// A Rule is a promise that a history can break.
type Rule string

// The rules.
const (
	WithinLimit     Rule = "valid leases never exceed the limit"
	TokensRise      Rule = "tokens rise in grant order"
	LockLinear      Rule = "an exclusive lock is linearizable"
	CounterLinear   Rule = "a fenced counter is linearizable"
	NoLostWrite     Rule = "no acknowledged fenced write is lost"
	NoFencedWrite   Rule = "a refused write is not applied"
	OneRunATick     Rule = "no tick has two runs"
	TicksAddUp      Rule = "every tick is accounted for"
	RunsEnd         Rule = "every started run ends"
	StepsAreDurable Rule = "a step that has returned keeps its result"

	WithinRate   Rule = "no rate is passed"
	OneRunAKey   Rule = "no unique key has two unfinished runs"
	OneHolder    Rule = "a durable lock has one holder"
	TotalIsKept  Rule = "the total of the accounts never changes"
	AllOrNothing Rule = "a transfer moves its amount once, or nothing"
	NoLostSignal Rule = "no acknowledged signal is lost"
	SignalOnce   Rule = "no signal is taken twice"
	OneBranch    Rule = "no run takes two branches"
	SagasEnd     Rule = "every saga ends, and is compensated if it fails"
)

// A Violation is one breach of a rule.
type Violation struct {
	Rule   Rule
	Detail string
}

func (v Violation) String() string { return string(v.Rule) + ": " + v.Detail }

type verdict struct{ violations []Violation }

func (v *verdict) add(rule Rule, format string, args ...any) {
	v.violations = append(v.violations, Violation{rule, fmt.Sprintf(format, args...)})
}

// Check returns the violations in a history, whose events may be in any order.
func Check(history []Event) []Violation {
	events := make([]*Event, len(history))
	for i := range history {
		events[i] = &history[i]
	}
	slices.SortStableFunc(events, func(a, b *Event) int { return cmp.Compare(a.At, b.At) })
	var v verdict
	v.checkLeases(events)
	v.checkCounters(events)
	v.checkTicks(events)
	v.checkRuns(events)
	v.checkRates(events)
	v.checkHolders(events, Unique, OneRunAKey)
	v.checkHolders(events, Locked, OneHolder)
	v.checkMoney(events)
	v.checkSignals(events)
	v.checkBranches(events)
	v.checkSagasEnd(events)
	return v.violations
}

// linearize checks a chain of groups of operations, in windows that share one
// group with the next: the checker's memory grows with the square of a window.
func (v *verdict) linearize(rule Rule, name string, model porcupine.Model, chain [][]porcupine.Operation) {
	const window = 1000
	for from := 0; from < len(chain); from += window {
		ops := slices.Concat(chain[from:min(from+window+1, len(chain))]...)
		if result := porcupine.CheckOperationsTimeout(model, ops, time.Minute); result != porcupine.Ok {
			v.add(rule, "%s: porcupine says %s of the %d operations from %d on", name, result, len(ops), ops[0].Call)
		}
	}
}
