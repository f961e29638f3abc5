package store

import (
	"maps"
	"slices"
)

// Known says how much of a run a reader has: the memos that claims before this one wrote, and the
// messages up to this version. A read leaves those out, so that its cost does not grow with the run.
type Known struct {
	Claims  int
	Version int64
}

// Lacks reports whether the reader may not have a memo. Format 1 does not say when it wrote one.
func (k Known) Lacks(memo Step) bool {
	return memo.Claims >= k.Claims || memo.Version > k.Version || memo.Claims == 0 && memo.Version == 0
}

// LacksSignal is Lacks for a signal.
func (k Known) LacksSignal(s Signal) bool { return s.Version > k.Version || s.Version == 0 }

// Counts is how many memos and unread signals a run has.
type Counts struct {
	Steps   int `bson:"steps"`
	Signals int `bson:"signals"`
}

// Complete fills in what a read left out, from an earlier copy of the run, which it uses up. It
// reports false if that copy does not fit, because something was deleted since or the run is another.
func (r *Run) Complete(earlier *Run) bool {
	whole := r.Whole
	if whole == nil {
		return true
	}
	if earlier.Steps != nil {
		dropPaged(earlier.Steps, r.Steps)
		maps.Copy(earlier.Steps, r.Steps)
		r.Steps = earlier.Steps
	}
	fresh := slices.DeleteFunc(r.Inbox, func(s Signal) bool {
		return s.Version == 0 && slices.ContainsFunc(earlier.Inbox, func(had Signal) bool { return had.ID == s.ID })
	})
	r.Inbox, r.Whole = slices.Concat(earlier.Inbox, fresh), nil
	return r.CreatedAt.Equal(earlier.CreatedAt) && r.Claims > earlier.Claims && r.Version >= earlier.Version &&
		*whole == Counts{Steps: len(r.Steps), Signals: len(r.Inbox)}
}
