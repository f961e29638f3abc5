package storetest

import (
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

func (s runSuite) found(runs []store.Candidate, err error) (ids []string) {
	s.Helper()
	s.ok(true, err)
	for _, run := range runs {
		ids = append(ids, run.ID)
	}
	return ids
}

func (s runSuite) searches() {
	for id, at := range map[string]struct {
		job   string
		queue store.Queue
		due   int
	}{
		"a": {"x", store.AnyNode, 3}, "b": {"y", store.AnyNode, 1}, "c": {"x", store.Leader, 2}, "later": {"x", store.AnyNode, 9},
		"cancelled": {"z", store.AnyNode, 1}, "other": {"z", store.AnyNode, 1},
		"held": {"x", store.Held, 1}, "held, cancelled": {"z", store.Held, 1}, "held, other": {"z", store.Held, 1}, "held, later": {"x", store.Held, 9},
	} {
		s.insert(id, func(run *store.Run) {
			run.Job, run.Queue, run.Due, run.Cancel = at.job, at.queue, minute(at.due), strings.HasSuffix(id, "cancelled")
		})
	}
	ctx := s.Context()
	search := store.Search{Queues: []store.Queue{store.AnyNode, store.Leader}, Jobs: []string{"x", "y"}, By: minute(3), Limit: 9}
	s.is("[b c a] [cancelled]", s.found(s.db.Candidates(ctx, search)), s.found(s.db.Abandoned(ctx, search)))
	s.is("[held held, cancelled]", slices.Sorted(slices.Values(s.found(s.db.Lapsing(ctx, search)))))
	search.Except, search.Limit = []string{"b"}, 1
	s.is("[c]", s.found(s.db.Candidates(ctx, search)))
	s.insert("unwinding", func(run *store.Run) { run.Job, run.Failure = "z", &store.Failure{} })
	search.Limit = 9
	s.is("[cancelled unwinding]", slices.Sorted(slices.Values(s.found(s.db.Abandoned(ctx, search)))))
	first, err := s.db.FirstDue(ctx, store.AnyNode, []string{"x", "y", "idle"})
	s.is("2 3 1 <nil>", len(first), first["x"].Minute(), first["y"].Minute(), err)
}

func (s runSuite) claims() {
	s.insert("a")
	s.insert("later", func(run *store.Run) { run.Due = minute(9) })
	for range 2 { // It may be repeated.
		runs := s.claim("first", store.AnyNode, 0, "a", "later", "absent")
		s.is("1 {a first 1 running} held", len(runs), runs[0].Hold(), runs[0].Queue)
	}
	s.is("[] []", s.claim("second", store.AnyNode, 5, "a"), s.claim("early", store.Held, 0, "a"))
	renew := func(claim string, until int) int {
		standings, err := s.db.Renew(s.Context(), []store.Hold{{ID: "a", Claim: claim}}, minute(until))
		s.ok(true, err)
		return standings[0].Due.Minute()
	}
	s.is("3 3 3", renew("first", 3), renew("first", 2), renew("second", 4))
	rescued := s.claim("rescuer", store.Held, 3, "a")[0]
	s.is("{a rescuer 1 running} first 4", rescued.Hold(), rescued.Node, renew("first", 8))
}

func (s runSuite) nodes() {
	ctx := s.Context()
	for name, expires := range map[string]time.Time{"b": store.Never(), "a": store.Never(), "gone": store.Never(), "dead": time.Unix(1, 0)} {
		s.ok(true, s.db.PutNode(ctx, store.Node{ID: name, Format: store.Format1, Name: name, Jobs: []string{"x", "y"}, ExpiresAt: expires}))
	}
	s.ok(true, s.db.DeleteNode(ctx, "gone"))
	nodes, err := s.db.Nodes(ctx)
	s.ok(true, err)
	peers, err := s.db.Peers(ctx)
	s.ok(true, err)
	s.is("2 a [x y] 2 [x]", len(nodes), nodes[0].Name, nodes[0].Jobs, len(peers), peers[1].Jobs)

	first, err := s.db.Tokens(ctx, 5)
	s.ok(true, err)
	next, err := s.db.Tokens(ctx, 1)
	s.is("true <nil>", next >= first+5, err)
}
