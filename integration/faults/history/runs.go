package history

import "time"

func (v *verdict) checkTicks(events []*Event) {
	type tick struct {
		schedule string
		second   int64
	}
	runOf, stored := map[tick]string{}, map[string]int64{}
	first, last := map[string]*Event{}, map[string]*Event{}
	for _, e := range events {
		switch {
		case e.Kind == Tick, e.Kind == Stored && e.Name != "":
			key := tick{e.Name, e.Time.Unix()}
			if other := runOf[key]; other != "" && other != e.ID {
				v.add(OneRunATick, "%s at %v has the runs %s and %s", e.Name, e.Time, other, e.ID)
			}
			runOf[key] = e.ID
			if e.Kind == Stored {
				stored[e.Name]++
			}
		case e.Kind == Schedule:
			from, ok := first[e.Name]
			if !ok {
				first[e.Name], from = e, e
			}
			last[e.Name] = e
			come := int64(e.Time.Truncate(time.Second).Sub(from.Time.Truncate(time.Second)) / time.Second)
			if counted := e.Ticks.total() - from.Ticks.total(); counted != come {
				v.add(TicksAddUp, "%s had %d ticks, and counted %d: from %+v to %+v", e.Name, come, counted, from.Ticks, e.Ticks)
			}
		}
	}
	for name, e := range last {
		// A tick's run is stored before the tick is counted as fired. If its leader
		// is held up in between, a successor may skip the tick.
		if runs := stored[name]; runs < e.Ticks.Fired || runs > e.Ticks.total()-e.Ticks.Dropped {
			v.add(TicksAddUp, "%s has %d runs, and counts %+v", name, runs, e.Ticks)
		}
	}
}

// checkRuns relies on each run having a step that returns a new random value
// whenever it executes, and on the run returning that value.
func (v *verdict) checkRuns(events []*Event) {
	values, states := map[string]string{}, map[string]string{}
	read := false // A run that first shows after the stored ones were read need not be among them.
	for _, e := range events {
		if e.Workload == Sagas {
			continue
		}
		switch e.Kind {
		case Stored:
			states[e.ID], read = e.State, true
		case Start, Tick, Step, Result:
			if states[e.ID] == "" && !read {
				states[e.ID] = "missing"
			}
		}
		if e.Kind == Step || e.Kind == Result || e.Kind == Stored && e.State == "succeeded" {
			if earlier := values[e.ID]; earlier != "" && earlier != e.Value {
				v.add(StepsAreDurable, "%s had %q, and at %d has %q", e.ID, earlier, e.At, e.Value)
			}
			values[e.ID] = e.Value
		}
	}
	for id, state := range states {
		if state != "succeeded" {
			v.add(RunsEnd, "%s is %s", id, state)
		}
	}
}
