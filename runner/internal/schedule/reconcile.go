package schedule

import (
	"time"

	"github.com/tenure/tenure/internal/times"
	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/store"
)

// reconcile makes a declared schedule what the leader of a term declares, or dormant if that leader
// lacks it, and reports whether it must be written. It must once in every term, so that a deposed
// leader cannot write it again.
func reconcile(s *store.Schedule, declared Declarations, term int64, now time.Time) bool {
	d, has := declared[s.Name]
	switch {
	case has && (s.Leader < term || s.Firing.Dormant || !sameSpec(s.Spec, d.Spec)):
		respecify(s, d.Spec, d.Since, now)
	case !has && (s.Leader < term || !s.Firing.Dormant):
		s.Firing.Dormant, s.Due = true, store.Never()
	default:
		return false
	}
	return true
}

// succeeding returns the declarations, with none counting from before the time up to which another
// leader has fired the schedules that this one lacks. One of them may be one of those under a new
// name, and would then catch up a tick that has run.
func succeeding(declared Declarations, lacked []*store.Schedule) Declarations {
	var fired time.Time
	for _, s := range lacked {
		fired = times.Latest(fired, s.Firing.Cursor)
	}
	later := make(Declarations, len(declared))
	for name, d := range declared {
		d.Since = times.Latest(d.Since, fired)
		later[name] = d
	}
	return later
}

// respecify gives a schedule a spec. Ticks count from since if it is new or was dormant, and from
// now if its times have changed: a change never fires what the old times did not.
func respecify(s *store.Schedule, spec store.Spec, since, now time.Time) {
	old, created := s.Spec, s.Rev == ""
	switch {
	case !created && (old.Expr != spec.Expr || old.Zone != spec.Zone || !old.Start.Equal(spec.Start) || !old.End.Equal(spec.End)):
		s.Firing.Cursor = times.Latest(s.Firing.Cursor, now)
	case created || s.Firing.Dormant:
		s.Firing.Cursor = times.Latest(s.Firing.Cursor, since)
	}
	// A new schedule inherits the runs of a deleted one of its name.
	s.Slotless = s.Slotless || created || !exclusive(old) || !exclusive(spec)
	s.Spec, s.Firing.Dormant = spec, false
	reconsider(s, now)
}

// reconsider sets when the leader must look at a schedule that someone has edited.
func reconsider(s *store.Schedule, now time.Time) {
	s.Due = now
	if c, err := Parse(s.Spec); err == nil {
		s.Due = nextLook(s, c, now, now)
	}
}

// sameSpec compares times as instants, since a stored one has lost its zone.
func sameSpec(a, b store.Spec) bool {
	a.Start, a.End, b.Start, b.End = a.Start.UTC(), a.End.UTC(), b.Start.UTC(), b.End.UTC()
	return a == b
}

// KeepInput returns spec with the stored bytes of old's input, if those are of the same value. A codec
// may give other bytes each time, and that is no change of the schedule.
func KeepInput(codec payload.Codec, spec, old store.Spec) store.Spec {
	if !payload.Encoded(spec.Input) || !payload.Encoded(old.Input) {
		return spec
	}
	if same, _ := payload.Same(codec, spec.Input, old.Input); same { // What cannot be decoded differs.
		spec.Input = old.Input
	}
	return spec
}
