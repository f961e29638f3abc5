package store

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/runner/internal/payload"
)

// Workflows is what queries, updates, locks and generations need of a store.
type Workflows interface {
	// SaveQuery stores a query's value, unless a later one has landed.
	SaveQuery(ctx context.Context, h Hold, q Query) (bool, error)
	// GetTicket is GetOutcome with the memos that have the ticket, and the signal that has it as its id.
	GetTicket(ctx context.Context, id, ticket string) (*Run, error)
	// Replace puts a new run in the place of the ended one with its id, if that is as held. It joins
	// a transaction that ctx carries.
	Replace(ctx context.Context, h Hold, run *Run) (bool, error)

	// JoinLock puts a ticket last in a key's queue, unless it is there. It reports false if the queue is full.
	JoinLock(ctx context.Context, key string, t LockTicket) (bool, error)
	// LeaveLock takes a ticket out of a key's queue, if it is there.
	LeaveLock(ctx context.Context, key, ticket string) error
	// LockQueue returns the first tickets of a key's queue.
	LockQueue(ctx context.Context, key string, limit int) ([]LockTicket, error)
	// Tokens is that of Queues.
	Tokens(ctx context.Context, n int) (int64, error)
}

// Workflow is the part of a run that a plain one lacks. All but Queries need format 2.
type Workflow struct {
	// Generation counts the times that the run has continued. FirstInput is that of generation 0.
	Generation int    `bson:"generation,omitempty"`
	FirstInput string `bson:"firstInput,omitempty"`
	// Carried has the values that came with the start, as a JSON object.
	Carried string `bson:"carried,omitempty"`
	// Queries are by the KeyOf their names.
	Queries map[string]Query `bson:"queries,omitempty"`
}

// A Query is a value that a run has published.
type Query struct {
	Name  string `bson:"name"`
	Value string `bson:"value"`
	// Seq counts the writes. Call says which of its pass's calls gave the value, in that Generation.
	Seq        int64 `bson:"seq"`
	Call       int   `bson:"call"`
	Generation int   `bson:"generation,omitempty"`
}

// SetQuery keeps a query's value. It leaves the map alone that copies of the run may share.
func (r *Run) SetQuery(q Query) {
	queries := map[string]Query{}
	maps.Copy(queries, r.Queries)
	queries[KeyOf(q.Name)], r.Queries = q, queries
}

// A Continuation is what a run's next generation begins with.
type Continuation struct {
	Generation        int
	Input, FirstInput string
	// Steps replaces all memos.
	Steps map[string]Step
}

// KeptSignalKeys is how many of its latest signal keys a run takes into its next generation.
const KeptSignalKeys = MaxInbox

// LatestSignalKeys gives the keys that the run's next generation keeps.
func (r *Run) LatestSignalKeys() []string {
	return r.SignalKeys[max(len(r.SignalKeys)-KeptSignalKeys, 0):]
}

// ChildID is the id of the run that this generation starts under a name, unless a child of an earlier
// run with the same id still has it.
func (r *Run) ChildID(name string) string {
	if r.Generation == 0 {
		return ChildID(r.ID, name)
	}
	return ChildID(r.ID+"~"+strconv.Itoa(r.Generation), name)
}

// workflowFormat is the oldest format that reads all but the memos correctly.
func (r *Run) workflowFormat() int {
	finished := r.State == Succeeded && r.Queue == ""
	if payload.Encoded(r.Input) || payload.Encoded(r.Output) || r.Generation > 0 ||
		!finished && (r.Carried != "" || r.OnEnd != "" || len(r.OpenLocks()) > 0) {
		return Format2
	}
	return Format1
}

// requestPrefix has a character that no signal's name may have, so no program takes one for the other.
const requestPrefix = "update\t"

// RequestName is the name in the inbox of the requests for an update.
func RequestName(update string) string { return requestPrefix + update }

// Update returns the name of the update that the signal is a request for, if it is one.
func (s Signal) Update() (string, bool) { return strings.CutPrefix(s.Name, requestPrefix) }

// Awaited describes one thing that a wait can end on, for Step.Awaits.
func Awaited(kind, name string) string { return kind + "\t" + name + "\n" }

// The keys of the memos that belong to the one under key.

// AnswerKey is that of the handler of the request that a wait took.
func AnswerKey(key string) string { return key + "-answer" }

// UnlockKey is that of a lock's release.
func UnlockKey(key string) string { return key + "-unlock" }

// CancelKey is that of a child's cancellation.
func CancelKey(key string) string { return key + "-cancel" }

// BaseKey is the reverse of all these.
func BaseKey(key string) string {
	base, _, _ := strings.Cut(key, "-")
	return base
}

// MaxLockQueue is the most runs that hold or wait for one key.
const MaxLockQueue = 5000

// A LockTicket is a run's place in the queue of a key. The first holds the lock. A ticket is good for
// as long as its run says so, and never again after that.
type LockTicket struct {
	ID string `bson:"id"`
	// Run, Born and Claims are the id, the creation time and the claims of the run when it joined.
	Run    string    `bson:"run"`
	Born   time.Time `bson:"born"`
	Claims int       `bson:"claims"`
	// Step is the name of the lock's memo.
	Step  string    `bson:"step"`
	Since time.Time `bson:"since"`
}

// A Grant tells a run that its ticket is first. The run takes it once, and only while the memo under
// Key has that ticket.
type Grant struct {
	Key    string
	Result Step
}

// WantsLock reports whether the run still waits for, or holds, the lock whose memo is given.
func (r *Run) WantsLock(memo Step) bool {
	_, unlocked := r.Steps[UnlockKey(KeyOf(memo.Name))]
	return memo.Ticket != "" && memo.GivenUp == "" && !memo.Aborted && !unlocked && !r.Ended()
}

// OpenLocks returns the memos of the locks in whose queues the run may have a ticket.
func (r *Run) OpenLocks() []Step {
	return slices.DeleteFunc(r.StepsOfKind(KindLock), func(memo Step) bool {
		return memo.Ticket == "" || r.Steps[UnlockKey(KeyOf(memo.Name))].Ended()
	})
}
