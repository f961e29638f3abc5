package notify

import (
	"slices"
	"time"

	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/runner"
)

const (
	// A job gets burst notifications of new failures within quiet, and one of
	// missed or skipped ticks. What comes beyond that is summed up afterwards.
	burst = 3
	quiet = 15 * time.Minute
	// reminder is the time between notifications of a job that goes on failing.
	reminder = time.Hour
	// maxOutbox is how many notifications of one job wait for the receiver.
	maxOutbox = 100
	// Runs are not stored in the order of their ends: clocks differ, and writes wait.
	// So up to maxSeen, within disorder of the latest end, are remembered one by one.
	disorder = time.Minute
	maxSeen  = 100
)

// A state is what has been seen of one job, and what the receiver has yet to
// hear of it. Its methods touch neither the database nor a clock.
type state struct {
	Job    string `bson:"_id"`
	Format int    `bson:"v"`
	Rev    string `bson:"rev"`

	// Runs that ended up to Cursor count as seen. Seen has those after it, in the order of their ends.
	Cursor time.Time `bson:"cursor"`
	Seen   []notice  `bson:"seen"`
	// Failing says that the receiver's last news is a failure, and ToldAt when it had the latest of those.
	Failing bool        `bson:"failing"`
	ToldAt  []time.Time `bson:"toldAt"`
	// Failure is the last of those that are untold, and Success the first one after it.
	Failure notice `bson:"failure"`
	Success notice `bson:"success"`

	Dropped tally    `bson:"dropped"`
	Skipped tally    `bson:"skipped"`
	Outbox  []notice `bson:"outbox"`
}

// A notice is a notification as it is stored. The rest is read from the run when it is sent.
type notice struct {
	Event crontab.Event `bson:"event"`
	Run   string        `bson:"run,omitempty"`
	At    time.Time     `bson:"at"`
	// Count is the failed runs or the ticks that it stands for.
	Count int64 `bson:"count,omitempty"`
}

// A tally is one of a schedule's counts of ticks, as far as it has been told.
type tally struct {
	Count  int64     `bson:"count"`
	ToldAt time.Time `bson:"toldAt"`
}

// events are those that a job's entry asks for.
type events []crontab.Event

func (e events) has(event crontab.Event) bool { return slices.Contains(e, event) }

func (s *state) post(n notice, wanted events) {
	if n.Event == crontab.EventRecovered && !wanted.has(n.Event) {
		n.Event = crontab.EventSucceeded
	}
	if wanted.has(n.Event) {
		s.Outbox = append(slices.Clip(s.Outbox[max(len(s.Outbox)+1-maxOutbox, 0):]), n)
	}
}

// observe takes the job's runs, in any order, and passes over those that it has seen.
func (s *state) observe(runs []runner.RunInfo, wanted events, now time.Time) {
	for _, run := range slices.SortedFunc(slices.Values(runs), func(a, b runner.RunInfo) int { return a.EndedAt.Compare(b.EndedAt) }) {
		n := notice{Run: run.ID, At: run.EndedAt}
		fresh, latest := s.see(n)
		if !fresh {
			continue
		}
		switch {
		case run.State == runner.StateFailed:
			n.Event, n.Count = crontab.EventFailed, s.Failure.Count+1
			s.Failure, s.Success = n, notice{}
		case run.State != runner.StateSucceeded:
		case !s.Failing && s.Failure.Count == 0:
			n.Event = crontab.EventSucceeded
			s.post(n, wanted)
		case s.Success.Run == "" && latest: // An earlier success is no recovery.
			n.Event = crontab.EventRecovered
			s.Success = n
		}
		s.release(wanted, now)
	}
	s.release(wanted, now)
}

// see notes the end of a run. It reports whether that is news, and whether no later one is known.
func (s *state) see(end notice) (fresh, latest bool) {
	if !end.At.After(s.Cursor) || slices.ContainsFunc(s.Seen, func(n notice) bool { return n.Run == end.Run && n.At.Equal(end.At) }) {
		return false, false
	}
	s.Seen = append(slices.Clone(s.Seen), end)
	slices.SortStableFunc(s.Seen, func(a, b notice) int { return a.At.Compare(b.At) })
	last := s.Seen[len(s.Seen)-1].At
	for len(s.Seen) > maxSeen || last.Sub(s.Seen[0].At) > disorder {
		s.Cursor, s.Seen = s.Seen[0].At, s.Seen[1:]
	}
	return true, last.Equal(end.At)
}

// release posts the failure and the recovery that wait, if it is time.
func (s *state) release(wanted events, now time.Time) {
	// Whoever asks to hear of every success wants every failure too.
	if s.Failure.Count > 0 && (wanted.has(crontab.EventSucceeded) || s.mayTell(now)) {
		s.post(s.Failure, wanted)
		s.Failing, s.Failure = true, notice{}
		s.ToldAt = append(slices.Clip(s.ToldAt[max(len(s.ToldAt)+1-burst, 0):]), now)
	}
	if s.Failing && s.Success.Run != "" {
		s.Success.Count = s.Failure.Count
		s.post(s.Success, wanted)
		s.Failing, s.Failure, s.Success = false, notice{}, notice{}
	}
}

func (s *state) mayTell(now time.Time) bool {
	if s.Failing && len(s.ToldAt) > 0 {
		return s.Success.Run == "" && now.Sub(s.ToldAt[len(s.ToldAt)-1]) >= reminder
	}
	return len(s.ToldAt) < burst || now.Sub(s.ToldAt[0]) >= quiet
}

// count takes the counts of the job's schedule.
func (s *state) count(schedule runner.ScheduleInfo, wanted events, now time.Time) {
	tell := func(t *tally, count int64, event crontab.Event) {
		if count < t.Count { // The schedule was deleted, or restored.
			t.Count = count
		} else if count > t.Count && now.Sub(t.ToldAt) >= quiet {
			s.post(notice{Event: event, At: now, Count: count - t.Count}, wanted)
			*t = tally{Count: count, ToldAt: now}
		}
	}
	tell(&s.Dropped, schedule.Dropped, crontab.EventMissed)
	tell(&s.Skipped, schedule.Skipped, crontab.EventSkipped)
}
