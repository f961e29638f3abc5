package node

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/order"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/wake"
)

// A dispatcher searches for due runs, and claims those that are admitted.
type dispatcher struct {
	site      *site
	alarm     *wake.Alarm
	admission *admission
	claims    *claimer
	peers     *peers
	standby   *standby
	turns     *turnQueues

	// Only Run's goroutine has these.
	picker *order.Picker
	survey survey
	shares shares
	// aside has the jobs that met a limit while more runs were due, until a search has seen past them. A
	// limit that has room again sooner than a claim takes would else let its backlog fill every page.
	aside map[string]bool
}

// surveyAge is how long a node goes by a survey.
const surveyAge = 250 * time.Millisecond

// A survey is which of a node's many jobs had work, the earliest first.
type survey struct {
	jobs       []string
	validUntil time.Time
}

// Run works until the node drains.
func (d *dispatcher) Run() {
	defer d.admission.searched(false)
	d.peers.await()
	d.site.poller.Loop(d.site.taking, "claim runs", d.alarm, d.site.poller.Idle, d.look)
}

// hear sets the alarm for a run that is due, or will be.
func (d *dispatcher) hear(e store.Event) {
	switch d.turns.hear(e); {
	case e.Claimed:
		d.standby.claimed(e.ID)
	case e.Due.IsZero() && (e.Queue == store.AnyTurn || e.Queue == store.LeaderTurn): // Some node has woken it.
		d.alarm.Ring()
	case e.Due.IsZero() || e.Queue == store.Held || e.Job != "" && d.site.Catalog().Jobs[e.Job] == nil:
	case !e.Queue.NeedsLeader():
		d.standby.expect(e, d.delay(store.Candidate{ID: e.ID}))
	case d.admission.leadership.leads():
		d.alarm.Set(e.Due)
	}
}

func (d *dispatcher) look(ctx context.Context) error {
	catalog := d.site.Catalog()
	d.admission.rates.reservations.settle(ctx)
	if err := d.admission.pauses.watch(ctx, catalog); err != nil {
		return err
	}
	aside := d.aside
	if d.aside = nil; len(aside) > 0 {
		defer d.alarm.Ring() // for their next turn
	}
	search := d.admission.search(catalog, aside)
	if search.Limit == 0 {
		d.admission.searched(d.admission.slots.room(nil) == 0)
		return nil
	}
	wanted := min(search.Limit, maxClaim)
	b := d.admission.newBatch(catalog, wanted)
	more, err := d.fill(ctx, b, search)
	if more && b.Room() > 0 && len(b.fullJobs) > 0 {
		d.aside = b.fullJobs
		maps.Copy(d.aside, aside)
	}
	admitted := d.admission.rates.reserve(ctx, b)
	// What was admitted before an error is in the right order all the same.
	if d.admission.searched(more); len(admitted) == 0 {
		return err
	}
	return errors.Join(err, d.claim(ctx, catalog, admitted, more))
}

func (d *dispatcher) claim(ctx context.Context, catalog *Catalog, admitted []admittedRun, backlog bool) error {
	if backlog {
		d.site.poller.Backlog(len(admitted) * (d.peers.alike() + 1))
	}
	began := time.Now()
	lost, err := d.claims.execute(catalog, admitted)
	if lost > 0 {
		d.alarm.Ring()
	}
	if backlog && err == nil {
		driver.Sleep(ctx, d.shares.backoff(time.Since(began), lost, len(admitted)))
	}
	return err
}

// fill offers the due runs to a batch in their order, and reports whether more may be able to go.
func (d *dispatcher) fill(ctx context.Context, b *batch, s store.Search) (more bool, err error) {
	work := order.Work{Search: s}
	if work.Queues, err = d.turns.ready(ctx, b.catalog, s.Queues); err != nil {
		return false, err
	}
	if work.Plain, work.MorePlain, err = d.search(ctx, s, b.Room()); err != nil {
		return false, err
	}
	work.By, work.Except = d.site.clock.Now(), d.claims.skipped()
	return d.picker.Fill(ctx, b, work)
}

// search returns the runs to try for, the first to take first, and reports whether more are due.
func (d *dispatcher) search(ctx context.Context, s store.Search, wanted int) (_ []store.Candidate, more bool, err error) {
	s.Limit = d.shares.reach(wanted)
	s.By, s.Except = d.site.clock.Now().Add(d.site.poller.Idle()), d.claims.skipped()
	if s.Jobs, more, err = d.withWork(ctx, s); err != nil || len(s.Jobs) == 0 {
		return nil, false, err
	}
	found, err := d.site.Store.Candidates(ctx, s)
	due := dueNow(found, d.site.clock.Now(), d.alarm)
	if more && len(due) == 0 { // Another node was quicker, and may have no room for the jobs that were left out.
		d.alarm.Set(d.site.clock.Now().Add(surveyAge))
	}
	if len(due) == s.Limit || more {
		return d.shares.ownFirst(due), len(due) > 0, err
	}
	d.survey = survey{}
	return d.shares.ownFirst(d.ripe(due)), false, err
}

// withWork narrows a search to as many jobs as one query can take, and reports whether it left out
// any that have work.
func (d *dispatcher) withWork(ctx context.Context, s store.Search) (_ []string, more bool, _ error) {
	if len(s.Jobs) <= store.MaxSearchJobs {
		return s.Jobs, false, nil
	}
	if time.Now().Before(d.survey.validUntil) {
		if jobs := slices.DeleteFunc(slices.Clone(d.survey.jobs), func(job string) bool {
			_, open := slices.BinarySearch(s.Jobs, job)
			return !open
		}); len(jobs) > 0 {
			d.alarm.Set(d.site.clock.Now().Add(time.Until(d.survey.validUntil))) // for the jobs that it does not know of
			return jobs, false, nil
		}
	}
	first := map[string]time.Time{}
	for _, queue := range s.Queues {
		found, err := d.site.Store.FirstDue(ctx, queue, s.Jobs)
		if err != nil {
			return nil, false, err
		}
		for job, due := range found {
			if earlier, known := first[job]; !due.After(s.By) && (!known || due.Before(earlier)) {
				first[job] = due
			}
		}
	}
	jobs := slices.SortedFunc(maps.Keys(first), func(a, b string) int { return first[a].Compare(first[b]) })
	if len(jobs) > store.MaxSearchJobs {
		more, jobs = !first[jobs[store.MaxSearchJobs]].After(d.site.clock.Now()), jobs[:store.MaxSearchJobs]
	}
	if !more { // It is good for as long as these jobs have a backlog, but not for long.
		d.survey = survey{jobs, time.Now().Add(surveyAge)}
	}
	return jobs, more, nil
}

// dueNow returns those of the runs that are due, and sets the alarm for the others.
func dueNow(runs []store.Candidate, now time.Time, alarm *wake.Alarm) []store.Candidate {
	return slices.DeleteFunc(runs, func(run store.Candidate) bool {
		if run.Due.After(now) {
			alarm.Set(run.Due)
		}
		return run.Due.After(now)
	})
}

// delay is how long a run outside a backlog is left to other nodes. Nodes that poll are spread out already.
func (d *dispatcher) delay(run store.Candidate) time.Duration {
	if !d.site.poller.Live() {
		return 0
	}
	return d.shares.delay(run)
}

// ripe leaves out the runs that another node is to try for first, and comes back to them.
func (d *dispatcher) ripe(due []store.Candidate) []store.Candidate {
	for i, run := range due {
		due[i].Due = run.Due.Add(d.delay(run))
	}
	return dueNow(due, d.site.clock.Now(), d.alarm)
}
