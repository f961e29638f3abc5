package node

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/runner/internal/attempt"
	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// One command claims up to this many runs, and reads about this many bytes of them.
const (
	maxClaim      = 1000
	maxClaimBytes = 8 << 20
)

// maxAnnounced is the largest claim that other nodes hear of. They would rather search once than hear of more.
const maxAnnounced = 4

// A claimer claims runs, and makes their attempts.
type claimer struct {
	site     *site
	attempts *attempts
	peers    *peers
	keys     *keyLimits
	cache    cache

	mu sync.Mutex
	// skip has runs that could not be written, read or decoded, and until when they are left alone. They
	// would otherwise stay at the head of the queue.
	skip map[string]time.Time
}

type admittedRun struct {
	store.Candidate
	ticket *ticket
}

// A claimed run's attempt is renewed from the start.
type claimed struct {
	*attempt.Attempt
	run *store.Run
}

// execute claims the runs and begins their attempts. Each ticket is given back when it is of no more
// use. It returns how many of the runs had gone to another node.
func (c *claimer) execute(catalog *Catalog, admitted []admittedRun) (lost int, _ error) {
	claim := store.Claim{Queues: []store.Queue{store.AnyNode, store.AnyTurn}}
	waiting := make(map[string]admittedRun, len(admitted))
	for _, run := range admitted {
		if claim.IDs, waiting[run.ID] = append(claim.IDs, run.ID), run; run.ticket.term != 0 && claim.Lease.Term == 0 {
			claim.Queues, claim.Lease.Term = append(claim.Queues, store.Leader, store.LeaderTurn), run.ticket.term
		}
	}
	// Nobody is standing by for a run that has long been due.
	if len(admitted) <= maxAnnounced && c.peers.alike() > 0 && c.site.clock.Now().Sub(admitted[len(admitted)-1].Due) < maxStandbyTime {
		claim.Lease.Claim = store.Announced
	}
	got, err := c.take(catalog, claim)
	fenced := c.fence(got)
	won := make([]admittedRun, len(got))
	for i, a := range got {
		won[i] = waiting[a.run.ID]
		delete(waiting, a.run.ID)
	}
	refused := c.keys.confirm(catalog, won, c.skipped())
	for i, a := range got {
		admitted := won[i]
		a.OnCall = admitted.ticket.begin
		a.Lease.Depend(admitted.ticket.guards...)
		do := a.Execute
		// The id may have passed to another run since the search.
		other := a.run.Job != admitted.Job || a.run.ReadyQueue() != admitted.Queue || a.run.Key != admitted.Turn.Key
		if other || refused[a.run.ID] || a.run.Origin != nil && !fenced {
			do = a.Release
		}
		c.attempts.busy.Go(func() {
			defer admitted.ticket.giveBack()
			if by := admitted.ticket.beginBy; !by.IsZero() && !c.inTime(a.Lease.Context(), by) {
				do = a.Release
			}
			c.finish(a.Attempt, do())
		})
	}
	for _, run := range waiting {
		run.ticket.giveBack()
	}
	return len(waiting), err
}

// inTime reports whether a job that is called now is sure to begin by a time of the database's.
func (c *claimer) inTime(ctx context.Context, by time.Time) bool {
	now, err := c.site.clock.Latest(ctx)
	return err == nil && !now.Add(c.site.ttl.Duration()/10).After(by)
}

// settle claims runs for attempts that call no job, and so need no ticket.
func (c *claimer) settle(runs []store.Candidate, queues []store.Queue, do func(*attempt.Attempt) *store.Run) error {
	claim := store.Claim{Queues: queues}
	for bytes := 0; len(claim.IDs) < len(runs) && bytes < maxClaimBytes; {
		run := runs[len(claim.IDs)]
		claim.IDs, bytes = append(claim.IDs, run.ID), bytes+run.Size
	}
	// Without its code, no job can be called for a run that has changed since the search.
	catalog := c.site.Catalog()
	if queues[0] != store.Held {
		catalog = NewCatalog()
	}
	got, err := c.take(catalog, claim)
	for _, a := range got {
		c.attempts.busy.Go(func() { c.finish(a.Attempt, do(a.Attempt)) })
	}
	return err
}

// finish lets go of an attempt, which has left its run as given.
func (c *claimer) finish(a *attempt.Attempt, run *store.Run) {
	if a.Declined() {
		c.leaveAlone(a.Lease.Hold.ID)
	}
	if c.attempts.remove(a); run != nil && !run.Ended() {
		c.cache.put(run)
	}
}

// take makes the claim, under a name that begins as given. It insists on an answer, because a claim that went through unknown to its
// node would lapse and cost the run an attempt.
func (c *claimer) take(catalog *Catalog, claim store.Claim) ([]claimed, error) {
	s := c.site
	sent, posts := time.Now(), make(map[string]int32, len(claim.IDs))
	for _, id := range claim.IDs {
		posts[id] = c.attempts.postsTo(id).Load()
	}
	claim.Lease.Claim, claim.Lease.Node, claim.Lease.ClaimedAt = claim.Lease.Claim+uuid.NewString(), s.Name, s.clock.Now()
	earlier := c.cache.take(claim.IDs)
	claim.Known = make(map[string]store.Known, len(earlier))
	for id, run := range earlier {
		claim.Known[id] = store.Known{Claims: run.Claims, Version: run.Version}
	}
	var runs []*store.Run
	err := s.ttl.Persist(s.writes, func(ctx context.Context) error {
		// Anew for each try, or a claim that outlasted an outage would be stored as lapsed already.
		now, err := s.clock.Latest(ctx)
		if err != nil {
			return err
		}
		claim.Until = now.Add(s.ttl.Duration())
		runs, err = s.Store.Claim(ctx, claim)
		if slices.ContainsFunc(runs, func(run *store.Run) bool { return !run.Complete(earlier[run.ID]) }) {
			claim.Known = nil
			runs, err = s.Store.Claim(ctx, claim)
		}
		return c.passOver(err)
	})
	got := make([]claimed, len(runs))
	for i, run := range runs {
		got[i] = claimed{c.attempts.add(catalog.job(run.Job), run, sent), run}
		if c.attempts.postsTo(run.ID).Load() != posts[run.ID] { // A message may have come after the read.
			wake.Nudge(got[i].Journal.Posted())
		}
	}
	return got, err
}

func (c *claimer) passOver(err error) error {
	ids, other := store.PassedOver(err)
	if len(ids) == 0 {
		return other
	}
	c.site.log.Error("passing over a run", "run", ids[0], "runs", len(ids), "error", err)
	c.leaveAlone(ids...)
	return nil
}

func (c *claimer) leaveAlone(ids ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.skip == nil {
		c.skip = map[string]time.Time{}
	}
	for _, id := range ids {
		c.skip[id] = time.Now().Add(c.site.ttl.Duration())
	}
}

func (c *claimer) skipped() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.skip, func(_ string, until time.Time) bool { return time.Now().After(until) })
	return slices.Collect(maps.Keys(c.skip))
}

// fence gives the scheduled runs their fence tokens, and reports whether it could. They are taken
// after the claim, and an attempt checks its lease after that, so a token is older than any of the
// attempt's successors.
func (c *claimer) fence(got []claimed) bool {
	scheduled := slices.DeleteFunc(slices.Clone(got), func(a claimed) bool { return a.run.Origin == nil })
	if len(scheduled) == 0 {
		return true
	}
	slices.SortFunc(scheduled, func(a, b claimed) int { return a.run.Origin.Tick.Compare(b.run.Origin.Tick) })
	runs := make([]*store.Run, len(scheduled))
	for i, a := range scheduled {
		runs[i] = a.run
	}
	s := c.site
	var first int64
	err := s.ttl.Persist(s.writes, func(ctx context.Context) (err error) {
		var both errgroup.Group
		both.Go(func() error { return schedule.Begin(ctx, s.Store, runs) })
		both.Go(func() (err error) {
			first, err = s.Store.Tokens(ctx, len(runs))
			return err
		})
		return both.Wait()
	})
	if err != nil {
		s.log.Error("cannot take fence tokens", "error", err)
		return false
	}
	for i, a := range scheduled {
		a.Lease.Token = first + int64(i)
	}
	return true
}
