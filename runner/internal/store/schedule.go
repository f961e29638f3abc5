package store

import (
	"context"
	"slices"
	"time"

	"github.com/tenure/tenure/runner/internal/payload"
)

// A Schedule is one document of the schedules collection. Every write is a compare-and-swap.
type Schedule struct {
	Name   string `bson:"_id"`
	Format int    `bson:"v"`
	// Rev changes with every write. It is empty on a schedule that is not stored yet.
	Rev string `bson:"rev"`
	// Edit changes with every write but those that fire ticks. The leader listens for it.
	Edit string `bson:"edit"`
	// Leader is the highest term that has written the schedule. No lower one may.
	Leader int64  `bson:"leader"`
	Spec   Spec   `bson:"spec"`
	Firing Firing `bson:"firing"`
	// Due is when the leader must look at the schedule next.
	Due time.Time `bson:"due"`

	// A program that does not know the next two fields leaves them as they are, and is no worse off
	// than before they existed. So they need no newer format.

	// Slotless says that runs which do not hold the slot may be unfinished: the schedule allows
	// overlap, or may have.
	Slotless bool `bson:"slotless,omitempty"`
	// Begun has the pending ticks whose runs have been claimed. It is apart from the compare-and-swap.
	Begun []time.Time `bson:"begun,omitempty"`
}

// MinFormat is the oldest format that reads all of the runs that the schedule starts.
func (s *Schedule) MinFormat() int {
	if s.Spec.Priority != 0 || payload.Encoded(s.Spec.Input) {
		return Format2
	}
	return Format1
}

// Stamp makes the schedule what a write with SaveSchedules stores.
func (s *Schedule) Stamp(rev string, term int64, edit bool) {
	s.Format, s.Rev, s.Leader = s.OldestFormat(), rev, max(s.Leader, term)
	if edit {
		s.Edit = rev
	}
}

// The overlap and catch-up policies.
const (
	OverlapSkip      = "skip"
	OverlapBufferOne = "buffer-one"
	OverlapBufferAll = "buffer-all"
	OverlapReplace   = "replace"
	OverlapAllow     = "allow"

	CatchUpLatest = "latest"
	CatchUpAll    = "all"
	CatchUpNone   = "none"
)

// Spec is what a schedule's author said.
type Spec struct {
	Job            string        `bson:"job"`
	Input          string        `bson:"input"`
	Expr           string        `bson:"expr"`
	Zone           string        `bson:"zone"`
	Overlap        string        `bson:"overlap"`
	CatchUp        string        `bson:"catchUp"`
	Window         time.Duration `bson:"window,omitempty"`
	Jitter         time.Duration `bson:"jitter,omitempty"`
	Start          time.Time     `bson:"start,omitempty"`
	End            time.Time     `bson:"end,omitempty"`
	PauseOnFailure bool          `bson:"pauseOnFailure,omitempty"`
	AnyNode        bool          `bson:"anyNode,omitempty"`
	Priority       int           `bson:"priority,omitempty"`
	Stored         bool          `bson:"stored"`
}

// Firing is how far a schedule has come. Every tick up to Cursor, but for those of paused or
// dormant time, is in Pending or in one of the counts.
type Firing struct {
	Cursor  time.Time `bson:"cursor"`
	Pending []Tick    `bson:"pending,omitempty"`
	Fired   int64     `bson:"fired"`
	Skipped int64     `bson:"skipped"`
	Dropped int64     `bson:"dropped"`
	Paused  bool      `bson:"paused,omitempty"`
	Note    string    `bson:"note,omitempty"`
	Dormant bool      `bson:"dormant,omitempty"`
	// PausedUntil is when a pause ends by itself, if it does.
	PausedUntil time.Time `bson:"pausedUntil,omitempty"`
}

// IsPending reports whether the tick waits for its run.
func (f *Firing) IsPending(tick time.Time) bool {
	return slices.ContainsFunc(f.Pending, func(t Tick) bool { return t.At.Equal(tick) })
}

// A Tick is recorded, and has no run yet as far as the schedule knows.
type Tick struct {
	At time.Time `bson:"at"`
	// Queued marks a tick of a catch-up or a backfill. It waits its turn whatever the overlap policy.
	Queued bool `bson:"queued,omitempty"`
	// Forced marks a tick that was backfilled during a pause. It runs in spite of that pause.
	Forced bool `bson:"forced,omitempty"`
	// Run is the id of the run of a tick that was added by hand. Its At is never a whole second.
	Run string `bson:"run,omitempty"`
}

// A ScheduleTick names one tick of one schedule.
type ScheduleTick struct {
	Schedule string
	At       time.Time
}

// A Scope is the schedules that a leader fires.
type Scope int

// The scopes, each within the one before.
const (
	AllSchedules     Scope = iota
	AnyNodeSchedules       // those whose runs need no leader
	StoredSchedules
)

// Has reports whether a schedule is in the scope.
func (scope Scope) Has(s *Schedule) bool {
	return scope == AllSchedules || s.Spec.Stored || scope == AnyNodeSchedules && s.Spec.AnyNode
}

// Schedules is the schedules collection. A query for several returns those that it can read, with
// a PassedOverError if there were others.
type Schedules interface {
	// GetSchedule returns one schedule, or ErrNotFound.
	GetSchedule(ctx context.Context, name string) (*Schedule, error)
	// Schedules returns those of the named schedules that exist.
	Schedules(ctx context.Context, names []string) ([]*Schedule, error)
	// DeclaredSchedules returns every schedule that a leader has declared, dormant or not.
	DeclaredSchedules(ctx context.Context) ([]*Schedule, error)
	// ListSchedules returns a job's schedules, or with "" all, in order of name, beginning after one.
	ListSchedules(ctx context.Context, job, after string, limit int) ([]*Schedule, error)
	// DueSchedules returns the schedules of a scope that are due by a time, earliest first.
	DueSchedules(ctx context.Context, by time.Time, limit int, scope Scope) ([]*Schedule, error)
	// NextDue returns the first time after a given one at which a schedule is due, or Never.
	NextDue(ctx context.Context, after time.Time) (time.Time, error)
	// SaveSchedules stamps each schedule, writes it if it is unchanged since it was read, and returns
	// those that are known to be written. A leader gives its term, and others 0. Without edit, the
	// spec stays. Begun stays too, less the ticks that are no longer pending.
	SaveSchedules(ctx context.Context, schedules []*Schedule, term int64, edit bool) ([]*Schedule, error)
	// MarkBegun adds those of the ticks that are pending to Begun, and leaves Rev as it is.
	MarkBegun(ctx context.Context, ticks []ScheduleTick) error
	// DeleteSchedule deletes the schedule if it is unchanged since it was read.
	DeleteSchedule(ctx context.Context, s *Schedule) (bool, error)
}
