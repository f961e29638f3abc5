package history

// Sagas is the workload whose runs may be cancelled, or fail with the code [Declined]. The names of
// its jobs begin with it.
const Sagas = "sagas"

// Declined is the code of a transfer that fails by design.
const Declined = "declined"

// checkMoney adds up each transfer by itself, so that no error can hide another.
func (v *verdict) checkMoney(events []*Event) {
	type sums struct{ due, debits, credits int64 }
	transfers := map[string]sums{}
	for _, e := range events {
		if e.Kind != Settled && e.Kind != Entry {
			continue
		}
		s := transfers[e.ID]
		switch {
		case e.Kind == Settled:
			s.due = e.Count
		case e.Count < 0:
			s.debits -= e.Count
		default:
			s.credits += e.Count
		}
		transfers[e.ID] = s
	}
	for id, s := range transfers {
		if s.debits != s.credits {
			v.add(TotalIsKept, "%s has taken %d and given %d", id, s.debits, s.credits)
		}
		if s.debits != s.due {
			v.add(AllOrNothing, "%s has taken %d, and should have moved %d", id, s.debits, s.due)
		}
	}
}

// checkSignals relies on each run going on until it has taken all that was acknowledged.
func (v *verdict) checkSignals(events []*Event) {
	takenBy := map[string]string{}
	for _, e := range events {
		if e.Kind != Took {
			continue
		}
		if other := takenBy[e.Value]; other != "" && other != e.ID {
			v.add(SignalOnce, "%s went to %s and to %s", e.Value, other, e.ID)
		}
		takenBy[e.Value] = e.ID
	}
	for _, e := range events {
		if e.Kind == Sent && takenBy[e.ID] == "" {
			v.add(NoLostSignal, "%s never took %s", e.Name, e.ID)
		}
	}
}

// checkBranches relies on every pass of a run recording all that it comes by, also in a replay.
func (v *verdict) checkBranches(events []*Event) {
	type fork struct {
		kind Kind
		id   string
	}
	taken := map[fork]string{}
	for _, e := range events {
		if e.Kind != Took && e.Kind != Chose && e.Kind != Settled {
			continue
		}
		key := fork{e.Kind, e.ID}
		if earlier, ok := taken[key]; ok && earlier != e.Value {
			v.add(OneBranch, "%s had %q, and at %d has %q", e.ID, earlier, e.At, e.Value)
		}
		taken[key] = e.Value
	}
}

func (v *verdict) checkSagasEnd(events []*Event) {
	signalled := map[string]bool{}
	for _, e := range events {
		if e.Kind == Sent {
			signalled[e.Name] = true
		}
	}
	for _, e := range events {
		if e.Kind != Stored || e.Workload != Sagas {
			continue
		}
		byDesign := e.State == "failed" && e.Value == Declined || e.State == "cancelled" && e.Value == "cancelled"
		if e.State == "succeeded" {
			delete(signalled, e.ID)
		} else if !byDesign {
			v.add(SagasEnd, "%s is %s, with the code %q", e.ID, e.State, e.Value)
		}
	}
	for id := range signalled {
		v.add(SagasEnd, "%s was signalled, and has not succeeded", id)
	}
}
