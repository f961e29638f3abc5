package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tenure/tenure/runner"
)

const (
	// JobPrefix begins the path of every route of the job API.
	JobPrefix = "/v1/runs"

	// maxJobWait ends a wait before the server's write timeout, or a usual proxy's, would.
	maxJobWait = 25 * time.Second
	// maxJobWaiters leaves connections for the other routes.
	maxJobWaiters = MaxClients / 2
)

type jobAPI struct {
	runner  *runner.Runner
	waiters *semaphore.Weighted
}

// NewJobs returns the handler of the paths under [JobPrefix], and of the OpenAPI file.
func NewJobs(r *runner.Runner) http.Handler {
	return handlerOf((&jobAPI{runner: r, waiters: semaphore.NewWeighted(maxJobWaiters)}).routes())
}

func (a *jobAPI) routes() map[string]route {
	return map[string]route{
		"POST /v1/runs/start":   answering(a.start),
		"GET /v1/runs/describe": answering(a.describe, "id"),
		"GET /v1/runs/result":   answering(a.result, "id", "waitMs"),
		"GET /v1/runs":          answering(a.list, filterParameters()...),
		"POST /v1/runs/signal":  answering(a.signal),
		"GET /v1/runs/query":    answering(a.query, "id", "name"),
		"POST /v1/runs/update":  answering(a.update),
		"POST /v1/runs/cancel":  answering(a.cancel),
		"POST /v1/runs/retry":   answering(a.retry),
		"GET /v1/openapi.yaml":  describe,
	}
}

// answering bounds a call that takes the parameters in its query, and sends what it returns.
func answering[T any](call func(context.Context, *http.Request) (T, error), parameters ...string) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		ctx, cancel := context.WithTimeout(r.Context(), maxJobWait+3*time.Second)
		defer cancel()
		r.Body = http.MaxBytesReader(w, r.Body, maxJobBody)
		if err := checkQuery(r, parameters); err != nil {
			return err
		}
		answer, err := call(ctx, r)
		if err != nil {
			return jobProblem(err)
		}
		reply(w, http.StatusOK, answer)
		return nil
	}
}

func jobProblem(err error) error {
	as := func(status int, code string) error { return &problem{status, code, err.Error()} }
	switch {
	case errors.Is(err, runner.ErrRefused):
		return as(http.StatusUnprocessableEntity, "refused")
	case errors.Is(err, runner.ErrNotFound):
		return as(http.StatusNotFound, "not_found")
	case errors.Is(err, runner.ErrIDConflict):
		return as(http.StatusConflict, "id_conflict")
	case errors.Is(err, runner.ErrEnded):
		return as(http.StatusConflict, "ended")
	case errors.Is(err, runner.ErrOverlap):
		return as(http.StatusConflict, "overlap")
	case errors.Is(err, runner.ErrInvalid):
		return as(http.StatusBadRequest, "invalid")
	}
	return err
}

func (a *jobAPI) start(ctx context.Context, r *http.Request) (runRef, error) {
	var req startRequest
	if err := readJobBody(r, &req); err != nil {
		return runRef{}, err
	}
	opts, err := req.options()
	if err == nil {
		err = a.checkJob(ctx, req.Job)
	}
	if err != nil {
		return runRef{}, err
	}
	run, err := runner.Remote[json.RawMessage, json.RawMessage](a.runner, req.Job).Start(ctx, req.Input, opts...)
	if err != nil {
		return runRef{}, err
	}
	return runRef{run.ID()}, nil
}

// checkJob refuses a misspelt job, whose run would wait for ever. A job that has had a run is known
// even while all its nodes are away.
func (a *jobAPI) checkJob(ctx context.Context, name string) error {
	if page, err := a.runner.ListRuns(ctx, runner.RunFilter{Job: name, Limit: 1}); err != nil || len(page.Runs) > 0 {
		return err
	}
	jobs, err := a.runner.ListJobs(ctx)
	if err != nil || slices.ContainsFunc(jobs, func(j runner.JobInfo) bool { return j.Name == name }) {
		return err
	}
	return &problem{http.StatusNotFound, "unknown_job", fmt.Sprintf("no node has the job %.140q, and it has no runs; check its name, or start a node that has it", name)}
}

func (a *jobAPI) describe(ctx context.Context, r *http.Request) (runner.RunDetails, error) {
	id := r.URL.Query().Get("id")
	if err := required("id", id); err != nil {
		return runner.RunDetails{}, err
	}
	return a.runner.DescribeRun(ctx, id)
}

func (a *jobAPI) result(ctx context.Context, r *http.Request) (runResult, error) {
	ms, err := queryInteger(r.URL.Query(), "waitMs")
	if err != nil {
		return runResult{}, err
	}
	wait, err := milliseconds("waitMs", ms, maxJobWait, 0, maxJobWait)
	if err != nil {
		return runResult{}, err
	}
	run, err := a.describe(ctx, r)
	if err == nil && run.EndedAt.IsZero() && wait > 0 {
		err = a.waiting(ctx, wait, func(ctx context.Context) error {
			// However the wait ends, it is the stored run that says what happened.
			_, _ = runner.Remote[json.RawMessage, json.RawMessage](a.runner, run.Job).Get(run.ID).Result(ctx)
			return nil
		})
		if err == nil {
			run, err = a.describe(ctx, r)
		}
	}
	result := runResult{ID: run.ID, State: run.State, Ended: !run.EndedAt.IsZero()}
	if result.Ended {
		result.Output, result.Failure = run.Output, run.Failure
	}
	return result, err
}

func (a *jobAPI) waiting(ctx context.Context, limit time.Duration, wait func(context.Context) error) error {
	if !a.waiters.TryAcquire(1) {
		return unavailable("this replica has all the waiting clients that it takes; try another")
	}
	defer a.waiters.Release(1)
	// Not a deadline: the driver refuses a command when one is near, before the context has ended.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(limit, func() { cancel(context.DeadlineExceeded) }).Stop()
	return wait(ctx)
}

func (a *jobAPI) list(ctx context.Context, r *http.Request) (runner.RunPage, error) {
	filter, err := runFilter(r.URL.Query())
	if err != nil {
		return runner.RunPage{}, err
	}
	return a.runner.ListRuns(ctx, filter)
}

func (a *jobAPI) signal(ctx context.Context, r *http.Request) (runRef, error) {
	var req signalRequest
	if err := readJobBody(r, &req); err != nil {
		return runRef{}, err
	}
	return runRef{req.ID}, runner.Signal[json.RawMessage](req.Name).Send(ctx, a.runner, req.ID, req.Value, req.options()...)
}

func (a *jobAPI) query(ctx context.Context, r *http.Request) (runValue, error) {
	id, name := r.URL.Query().Get("id"), r.URL.Query().Get("name")
	if err := cmp.Or(required("id", id), required("name", name)); err != nil {
		return runValue{}, err
	}
	value, err := runner.Query[json.RawMessage](name).Get(ctx, a.runner, id)
	return runValue{value}, err
}

func (a *jobAPI) update(ctx context.Context, r *http.Request) (answer runValue, _ error) {
	var req updateRequest
	if err := readJobBody(r, &req); err != nil {
		return answer, err
	}
	wait, err := milliseconds("waitMs", req.WaitMs, maxJobWait, time.Millisecond, maxJobWait)
	if err != nil {
		return answer, err
	}
	err = a.waiting(ctx, wait, func(ctx context.Context) (err error) {
		answer.Value, err = runner.Update[json.RawMessage, json.RawMessage](req.Name).Send(ctx, a.runner, req.ID, req.Value, req.options()...)
		if err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			return &problem{http.StatusGatewayTimeout, "timeout", "no answer came in time, and the update may or may not be handled; with a key it is safe to send the update again"}
		}
		return err
	})
	return answer, err
}

func (a *jobAPI) cancel(ctx context.Context, r *http.Request) (runRef, error) {
	var req runRef
	if err := readJobBody(r, &req); err != nil {
		return req, err
	}
	return req, a.runner.Cancel(ctx, req.ID)
}

func (a *jobAPI) retry(ctx context.Context, r *http.Request) (runRef, error) {
	var req runRef
	if err := readJobBody(r, &req); err != nil {
		return req, err
	}
	return req, a.runner.Retry(ctx, req.ID)
}
