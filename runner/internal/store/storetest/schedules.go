// Package storetest holds every store to the same behaviour.
package storetest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// Schedules tests an implementation of store.Schedules. open returns an empty one.
func Schedules(t *testing.T, open func(*testing.T) store.Schedules) {
	for name, test := range map[string]func(scheduleSuite){
		"a write needs the revision that is stored": scheduleSuite.revisions,
		"an earlier term cannot write":              scheduleSuite.terms,
		"only an edit changes the spec":             scheduleSuite.edits,
		"queries":                                   scheduleSuite.queries,
		"a mark lasts while its tick is pending":    scheduleSuite.marks,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(scheduleSuite{t, open(t)})
		})
	}
}

type scheduleSuite struct {
	*testing.T
	db store.Schedules
}

func minute(n int) time.Time { return time.Date(2030, 1, 1, 0, n, 0, 0, time.UTC) }

func (s scheduleSuite) want(what, got, want string) {
	s.Helper()
	if got != want {
		s.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (s scheduleSuite) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s scheduleSuite) names(schedules []*store.Schedule, err error) string {
	s.Helper()
	s.check(err)
	var names []string
	for _, schedule := range schedules {
		names = append(names, schedule.Name)
	}
	return strings.Join(names, " ")
}

// save returns the names of those that were written.
func (s scheduleSuite) save(term int64, edit bool, schedules ...*store.Schedule) string {
	s.Helper()
	return s.names(s.db.SaveSchedules(s.Context(), schedules, term, edit))
}

func (s scheduleSuite) get(name string) *store.Schedule {
	s.Helper()
	schedule, err := s.db.GetSchedule(s.Context(), name)
	s.check(err)
	return schedule
}

func (s scheduleSuite) revisions() {
	s.want("created", s.save(0, true, &store.Schedule{Name: "$a"}, &store.Schedule{Name: "b"}), "$a b")
	s.want("created twice", s.save(0, true, &store.Schedule{Name: "b"}, &store.Schedule{Name: "c"}), "c")
	stale, staleToo, fresh := s.get("$a"), s.get("$a"), s.get("$a")
	s.want("written", s.save(0, false, fresh), "$a")
	s.want("written again without a read", s.save(0, false, fresh), "$a")
	s.want("written beside a stale one", s.save(0, false, stale, s.get("b")), "b")

	var deleted []bool
	for _, schedule := range []*store.Schedule{staleToo, fresh, fresh} {
		done, err := s.db.DeleteSchedule(s.Context(), schedule)
		s.check(err)
		deleted = append(deleted, done)
	}
	s.want("deleted", fmt.Sprint(deleted), "[false true false]")
	s.want("written after its deletion", s.save(0, true, fresh), "")
	if _, err := s.db.GetSchedule(s.Context(), "$a"); !errors.Is(err, store.ErrNotFound) {
		s.Errorf("a deleted schedule: %v", err)
	}
}

func (s scheduleSuite) terms() {
	s.save(5, true, &store.Schedule{Name: "s"})
	s.want("by no leader", s.save(0, true, s.get("s")), "s")
	s.want("by an earlier term", s.save(4, false, s.get("s")), "")
	s.want("by a later term", s.save(6, false, s.get("s")), "s")
	s.want("by the first term", s.save(5, false, s.get("s")), "")
}

func (s scheduleSuite) edits() {
	s.save(0, true, &store.Schedule{Name: "s", Spec: store.Spec{Job: "old"}})
	for _, edit := range []bool{false, true} {
		schedule := s.get("s")
		before := schedule.Edit
		schedule.Spec.Job, schedule.Slotless, schedule.Due = "new", !edit, minute(1)
		schedule.Firing.Fired++
		s.save(0, edit, schedule)
		got := s.get("s")
		s.want("spec and edit changed", fmt.Sprint(got.Spec.Job == "new", got.Edit != before), fmt.Sprint(edit, edit))
		s.want("the rest", fmt.Sprint(got.Format, got.Firing.Fired, got.Slotless, got.Due), fmt.Sprint(1, schedule.Firing.Fired, !edit, minute(1)))
	}
}

func (s scheduleSuite) queries() {
	ctx := s.Context()
	s.save(0, true,
		&store.Schedule{Name: "a", Due: minute(3), Spec: store.Spec{Job: "x", Stored: true}},
		&store.Schedule{Name: "b", Due: minute(1), Spec: store.Spec{Job: "y"}},
		&store.Schedule{Name: "c", Due: minute(2), Spec: store.Spec{Job: "x", Stored: true}})
	s.want("by name", s.names(s.db.Schedules(ctx, []string{"c", "absent"})), "c")
	s.want("by no name", s.names(s.db.Schedules(ctx, nil)), "")
	s.want("declared", s.names(s.db.DeclaredSchedules(ctx)), "b")
	s.want("a page", s.names(s.db.ListSchedules(ctx, "", "", 2)), "a b")
	s.want("a job's next page", s.names(s.db.ListSchedules(ctx, "x", "a", 2)), "c")
	s.want("due", s.names(s.db.DueSchedules(ctx, minute(2), 9, store.AllSchedules)), "b c")
	s.want("the first due", s.names(s.db.DueSchedules(ctx, minute(3), 1, store.AllSchedules)), "b")
	for after, want := range map[int]time.Time{1: minute(2), 3: store.Never()} {
		next, err := s.db.NextDue(ctx, minute(after))
		s.check(err)
		s.want("next due", next.String(), want.String())
	}
}

func (s scheduleSuite) marks() {
	pending := func(name string) *store.Schedule {
		return &store.Schedule{Name: name, Firing: store.Firing{Pending: []store.Tick{{At: minute(1)}, {At: minute(2)}}}}
	}
	begun := func(name string) string {
		var minutes []int
		for _, tick := range s.get(name).Begun {
			minutes = append(minutes, tick.Minute())
		}
		slices.Sort(minutes)
		return fmt.Sprint(minutes)
	}
	a := pending("a")
	s.save(0, true, a, pending("b"), pending("c"))
	for range 2 {
		s.check(s.db.MarkBegun(s.Context(), []store.ScheduleTick{
			{Schedule: "a", At: minute(1)}, {Schedule: "a", At: minute(2)}, {Schedule: "a", At: minute(3)},
			{Schedule: "b", At: minute(1)}, {Schedule: "absent", At: minute(1)},
		}))
	}
	s.want("marked", begun("a")+begun("b")+begun("c"), "[1 2][1][]")
	a.Firing.Pending = a.Firing.Pending[1:]
	s.want("a write from before the marks", s.save(0, false, a), "a")
	s.want("marked after one strike", begun("a"), "[2]")
	a.Firing.Pending = nil
	s.save(0, false, a)
	s.want("marked after both", begun("a"), "[]")
}
