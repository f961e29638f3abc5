package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/schedule"
	"github.com/tenure/tenure/runner/internal/store"
	"github.com/tenure/tenure/runner/internal/store/mongostore"
)

type startConfig struct {
	id       *string
	at       time.Time
	delay    time.Duration
	labels   map[string]string
	unique   *string
	debounce *debounce
	order    order
	// signals put those of WithSignal into a new run.
	signals []func(Codec, *store.Run) error
}

// A StartOption configures one run in [Job.Start] or a [Request].
type StartOption func(*startConfig)

// WithID gives the run its id, of up to 256 bytes and unique in the namespace. Starting the same
// job with the same id and input returns the run that exists, until its retention has passed; with
// another job or input it is [ErrIDConflict]. The default is a new UUID.
func WithID(id string) StartOption { return func(c *startConfig) { c.id = &id } }

// WithDelay holds the run's first attempt back for d.
func WithDelay(d time.Duration) StartOption { return func(c *startConfig) { c.delay = d } }

// WithStartTime holds the run's first attempt back until t, by the database's clock.
func WithStartTime(t time.Time) StartOption { return func(c *startConfig) { c.at = t } }

// A Request is one run for [Job.StartMany].
type Request[In any] struct {
	Input   In
	Options []StartOption
}

const maxStartMany = 10_000

// Start stores a run, which any node that has the job then executes. ctx bounds the storing only.
//
// If ctx carries a transaction of the runner's mongo.Client, the run is stored in it, and exists if
// and when that commits. No other call of this package joins a transaction.
//
// After an error from the database the run may or may not exist. With [WithID] it is safe to call
// Start again.
func (j *Job[In, Out]) Start(ctx context.Context, in In, opts ...StartOption) (*Run[Out], error) {
	runs, err := j.StartMany(ctx, []Request[In]{{Input: in, Options: opts}})
	if err != nil {
		return nil, err
	}
	return runs[0], nil
}

// StartMany is [Job.Start] for up to 10,000 runs in one command, and returns them in order. If any
// request is invalid, none is started. Outside a transaction the runs are independent: those that
// get [ErrIDConflict] are nil in the result, and the others are started. Unique runs take up to two
// more commands, and debounced runs one for each key.
func (j *Job[In, Out]) StartMany(ctx context.Context, requests []Request[In]) ([]*Run[Out], error) {
	var runs []*Run[Out]
	err := intercept(ctx, j.r.config.AroundStart, j.name, func(ctx context.Context) (err error) {
		runs, err = j.startMany(ctx, requests)
		return err
	})
	if err != nil {
		err = fmt.Errorf("start job %.140q: %w", j.name, err)
	}
	return runs, err
}

func (j *Job[In, Out]) startMany(ctx context.Context, requests []Request[In]) ([]*Run[Out], error) {
	if len(requests) > maxStartMany {
		return nil, store.Invalid("%d runs at once, and the limit is %d", len(requests), maxStartMany)
	}
	if err := errors.Join(failure.CheckName("job name", j.name, maxName), checkCarried(ctx), ctx.Err()); err != nil || len(requests) == 0 {
		return nil, err
	}
	if err := j.r.backend.Clock.Refresh(ctx); err != nil {
		return nil, err
	}
	docs := make([]*store.Run, len(requests))
	for i, request := range requests {
		input, err := pack(j.r.env.Codec, "the input", request.Input, maxValue)
		if err == nil {
			docs[i], err = j.requestedRun(ctx, input, request.Options)
		}
		if err != nil && len(requests) > 1 {
			err = fmt.Errorf("request %d: %w", i, err)
		}
		if err != nil {
			return nil, err
		}
	}
	return j.store(ctx, docs)
}

// store stores runs, and returns in their order those that stand for them.
func (j *Job[In, Out]) store(ctx context.Context, docs []*store.Run) ([]*Run[Out], error) {
	plain := docs
	var merged map[string]string
	var results []store.Inserted
	var local *node.Handoff
	var err error
	if slices.ContainsFunc(docs, merges) {
		plain = slices.DeleteFunc(slices.Clone(docs), merges)
		merged, err = j.r.insertMerged(ctx, docs)
	}
	if err == nil && len(plain) > 0 {
		results, local, err = j.r.insert(ctx, plain)
	}
	if err != nil {
		return nil, err
	}
	runs := make([]*Run[Out], len(docs))
	var conflicts []error
	for i, doc := range docs {
		if merges(doc) {
			runs[i] = j.Get(merged[doc.Group])
			continue
		}
		err := j.r.standIn(ctx, results[0].Existing, doc)
		if results = results[1:]; err != nil {
			conflicts = append(conflicts, fmt.Errorf("run %q: %w", doc.ID, err))
			continue
		}
		runs[i] = &Run[Out]{r: j.r, job: j.name, id: doc.ID, local: local}
	}
	return runs, errors.Join(conflicts...)
}

func (j *Job[In, Out]) requestedRun(ctx context.Context, input string, opts []StartOption) (*store.Run, error) {
	var c startConfig
	apply(&c, opts)
	id, err := c.runID()
	if err == nil {
		err = checkTime("start time", c.at)
	}
	var now time.Time
	if err == nil && (c.delay > 0 || c.debounce != nil) {
		now, err = j.r.backend.Clock.Latest(ctx)
	}
	if err != nil {
		return nil, err
	}
	run := j.newRun(ctx, id, input)
	if c.delay > 0 {
		run.Due = store.Ceil(now.Add(c.delay))
	}
	if c.at.After(run.Due) {
		run.Due = store.Ceil(c.at)
	}
	if run.Labels, err = encodeLabels("WithLabels", c.labels); err != nil {
		return nil, err
	}
	if err := errors.Join(c.merge(run, now), c.addSignal(j.r.env.Codec, run)); err != nil {
		return nil, err
	}
	return run, c.order.apply(run, j.r.env.Runs.NextSeq())
}

func (c *startConfig) runID() (string, error) {
	switch {
	case c.id == nil:
		return uuid.Must(uuid.NewV7()).String(), nil // Ids that rise keep the index's writes on few pages.
	case len(*c.id) <= maxID && schedule.IsTickID(*c.id):
		return "", store.Invalid("run id %q has the form NAME@TIME, which is kept for scheduled runs", *c.id)
	}
	return *c.id, failure.CheckName("run id", *c.id, maxID)
}

// newRun makes a run that is due now, on any node, with the trace and the values of ctx.
func (j *Job[In, Out]) newRun(ctx context.Context, id, input string) *store.Run {
	run := store.NewRun(id, j.name, input, j.r.backend.Clock.Now())
	run.Trace, run.Carried = traceOf(ctx), carriedJSON(ctx)
	if def := j.r.registry.current.Load().Jobs[j.name]; def != nil {
		run.OnEnd = def.OnEnd
	}
	run.Format = run.OldestFormat()
	return run
}

// insert stores runs. A lone one that this node can execute at once is stored as claimed already,
// and then insert also returns where that attempt will leave its result.
func (r *Runner) insert(ctx context.Context, runs []*store.Run) ([]store.Inserted, *node.Handoff, error) {
	if r.db != nil && mongostore.InTransaction(ctx) {
		results, err := r.db.InsertInTransaction(ctx, runs)
		return results, nil, err
	}
	if n := r.node.Load(); n != nil && len(runs) == 1 {
		if started := n.StartHere(ctx, runs[0]); started != nil {
			select {
			case s := <-started:
				return []store.Inserted{s.Inserted}, s.Result, s.Err
			case <-ctx.Done():
				return nil, nil, context.Cause(ctx)
			}
		}
	}
	results, err := r.env.Runs.Insert(ctx, runs...)
	return results, nil, err
}

// checkTime refuses a time that JSON cannot carry, and that may overflow in a document.
func checkTime(what string, t time.Time) error {
	if year := t.UTC().Year(); year < 1 || year > 9999 {
		return store.Invalid("the %s is in the year %d, and must be between the years 1 and 9999", what, year)
	}
	return nil
}
