package store

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/runner/internal/payload"
)

// The kinds of memo. The last three are the runner's own.
const (
	KindStep         = "step"
	KindSleep        = "sleep"
	KindSignal       = "signal"
	KindChild        = "child"
	KindCompensation = "compensation"
	KindUndo         = "undo"   // the start of a compensation
	KindResult       = "result" // the outcome of a child or a compensation, which that run writes
	KindAwait        = "await"  // a wait for a result that has a deadline, or was given up
)

// The kinds of memo that need format 2. The last two are the runner's own.
const (
	KindSelect   = "select"
	KindUpdate   = "update" // the wait for a request
	KindAnswer   = "answer" // the handler of a request
	KindLock     = "lock"
	KindUnlock   = "unlock"
	KindMap      = "map"
	KindCancel   = "cancel" // of a child
	KindPatch    = "patch"
	KindPage     = "page"     // outputs of a map, one a line
	KindAnswered = "answered" // an answer of an earlier generation
)

// Named reports whether memos of a kind stand for a name that the job may use once in a pass.
func Named(kind string) bool {
	return kind != KindResult && kind != KindAwait && kind != KindPage && kind != KindAnswered
}

// GivenUp says how a memo's context ended before its work did.
type GivenUp string

// The ways to give up.
const (
	ByCancel   GivenUp = "cancel"
	ByDeadline GivenUp = "deadline"
)

// A Step is the memo of one named thing that a run did.
type Step struct {
	Name      string    `bson:"name"`
	Kind      string    `bson:"kind"`
	Seq       int       `bson:"seq"`
	StartedAt time.Time `bson:"startedAt"`
	EndedAt   time.Time `bson:"endedAt,omitempty"`
	// Due is when a sleep ends, a wait times out, or a failed step is tried again.
	Due      time.Time `bson:"due,omitempty"`
	Attempts int       `bson:"attempts,omitempty"`
	Output   string    `bson:"output,omitempty"`
	Failure  *Failure  `bson:"failure,omitempty"`
	// Job and Input are a compensation's. Child is the id of the run that the step started, and
	// Aborted says that the parent's failure cancelled it. On a lock's result it marks a withdrawn ticket.
	Job     string `bson:"job,omitempty"`
	Input   string `bson:"input,omitempty"`
	Child   string `bson:"child,omitempty"`
	Aborted bool   `bson:"aborted,omitempty"`

	// Deadline is that of the wait's context. These need format 2.
	Deadline time.Time `bson:"deadline,omitempty"`
	GivenUp  GivenUp   `bson:"givenUp,omitempty"`
	// LastSeq is the run's latest Seq when the memo failed or was given up. It is advisory.
	LastSeq int `bson:"lastSeq,omitempty"`

	// Won is the case that a select chose. Ticket is the id of an update's request, or of a lock's place
	// in the queue of the key Lock. Detached is a child that its parent's failure leaves alone. Item is
	// one that a map has under way, and Round counts a map's writes. These need format 2.
	Won      string `bson:"won,omitempty"`
	Ticket   string `bson:"ticket,omitempty"`
	Lock     string `bson:"lock,omitempty"`
	Detached bool   `bson:"detached,omitempty"`
	Item     bool   `bson:"item,omitempty"`
	Round    int    `bson:"round,omitempty"`
	// Awaits is what an unfinished wait can end on, each as Awaited gives it. It is advisory.
	Awaits string `bson:"awaits,omitempty"`

	// ChildRetries is how often the child must have been retried for its report to count. Claims and
	// Version say when the memo was written: by which claim, or as which message. These are advisory.
	ChildRetries int   `bson:"childRetries,omitempty"`
	Claims       int   `bson:"claims,omitempty"`
	Version      int64 `bson:"version,omitempty"`
}

// Ended reports whether the step has its final outcome.
func (s Step) Ended() bool { return !s.EndedAt.IsZero() }

// Size is about what the memo takes of MaxStepBytes. The zero value takes nothing.
func (s Step) Size() int {
	if s.Kind == "" {
		return 0
	}
	const fieldsAndTimes = 200
	size := fieldsAndTimes + len(s.Name) + len(s.Output) + len(s.Job) + len(s.Input) + len(s.Child) +
		len(s.Won) + len(s.Ticket) + len(s.Lock) + len(s.Awaits)
	// Unwinding adds memos that cannot be refused, so their room is taken in advance.
	const room = 2 << 10
	switch s.Kind {
	case KindChild:
		size += room
	case KindCompensation:
		size += 2 * room
	}
	return size + s.Failure.Size()
}

// FormatOf is the oldest format that replays one of the run's memos correctly.
func (r *Run) FormatOf(memo Step) int {
	if memo.GivenUp != "" || !memo.Deadline.IsZero() || memo.Child != "" && memo.Child != ChildID(r.ID, memo.Name) {
		return Format2
	}
	switch memo.Kind {
	case KindStep, KindSleep, KindSignal, KindChild, KindCompensation, KindUndo, KindResult, KindAwait:
		if !memo.Detached && !memo.Item && !payload.Encoded(memo.Output) && !payload.Encoded(memo.Input) {
			return Format1
		}
	case KindPatch:
		if memo.Output == "false" { // The run stays on the path that older programs have.
			return Format1
		}
	}
	return Format2
}

// ChildID is the id of the run that a parent starts under a name, unless a child of an earlier run
// with the parent's id still has it.
func ChildID(parent, name string) string { return parent + "/" + name }

// KeyOf makes a field name of a step's name, which may hold dots and dollars.
func KeyOf(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:12])
}

const resultSuffix = "-result"

// ResultKey is where the run that was started under key reports.
func ResultKey(key string) string { return key + resultSuffix }

// StartKey is the reverse of ResultKey.
func StartKey(resultKey string) string { return strings.TrimSuffix(resultKey, resultSuffix) }

// UndoKey is where the compensation that is stored under key is started.
func UndoKey(key string) string { return key + "-undo" }

// StepsOfKind returns memos in the order in which they began.
func (r *Run) StepsOfKind(kind string) []Step {
	var steps []Step
	for _, memo := range r.Steps {
		if memo.Kind == kind {
			steps = append(steps, memo)
		}
	}
	slices.SortFunc(steps, func(a, b Step) int { return cmp.Compare(a.Seq, b.Seq) })
	return steps
}

// Unreported returns the memos of a kind, children or undos, whose runs have not reported. It
// leaves out detached children, for which nothing waits but the job.
func (r *Run) Unreported(kind string) []Step {
	return slices.DeleteFunc(r.StepsOfKind(kind), func(memo Step) bool {
		key := KeyOf(memo.Name)
		if kind == KindUndo {
			key = UndoKey(key)
		}
		return memo.Detached || r.Steps[ResultKey(key)].Ended()
	})
}

// UnreportedIDs returns the ids of the children and compensations that Unreported gives.
func (r *Run) UnreportedIDs() []string {
	var ids []string
	for _, memo := range slices.Concat(r.Unreported(KindChild), r.Unreported(KindUndo)) {
		ids = append(ids, memo.Child)
	}
	return ids
}

// SetStep keeps a memo.
func (r *Run) SetStep(key string, memo Step) {
	if r.Steps == nil {
		r.Steps = map[string]Step{}
	}
	r.Steps[key] = memo
}
