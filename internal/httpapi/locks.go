package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tenure/tenure/mongolock"
)

// callTimeout is how long MongoDB gets, on top of any wait. It outlasts an election.
const callTimeout = 20 * time.Second

// A lockAPI keeps no lease. It waits in the queue for its client, and hands the lease over the
// moment it is granted; the client gets the ticket. So any replica can extend or release the lease,
// and neither the death nor the shutdown of this one cuts it short.
//
// Once a grant may have reached its client, only the client ends it early. A broken connection shows
// nothing of what the client believes, so the claim then stays until it lapses.
type lockAPI struct {
	locks   *mongolock.Client
	clients *semaphore.Weighted
}

// NewLocks returns the handler of all paths under [Prefix]. When the context of a request ends, its wait
// or its socket does.
func NewLocks(locks *mongolock.Client) http.Handler {
	return (&lockAPI{locks: locks, clients: semaphore.NewWeighted(MaxClients)}).handler()
}

func (a *lockAPI) routes() map[string]route {
	return map[string]route{
		"POST /v1/locks/acquire": a.counted(a.acquire),
		"POST /v1/locks/extend":  a.extend,
		"POST /v1/locks/release": a.release,
		"GET /v1/locks/inspect":  a.inspect,
		"GET /v1/locks":          a.list,
		"GET /v1/locks/socket":   a.counted(a.socket),
		"GET /v1/openapi.yaml":   describe,
	}
}

func (a *lockAPI) handler() http.Handler { return handlerOf(a.routes()) }

// counted limits the routes that can stay open. Holders can thus always extend and release.
func (a *lockAPI) counted(next route) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		if !a.clients.TryAcquire(1) {
			return unavailable("this replica has all the waiting clients and sockets that it takes; try another")
		}
		defer a.clients.Release(1)
		return next(w, r)
	}
}

func (a *lockAPI) acquire(w http.ResponseWriter, r *http.Request) error {
	arrived := time.Now()
	var req acquireRequest
	if err := readBody(w, r, &req); err != nil {
		return err
	}
	wait, err := milliseconds("waitMs", req.WaitMs, 0, 0, maxWait)
	if err != nil {
		return err
	}
	ttl, opts, err := req.options(r)
	if err != nil {
		return err
	}
	// Having read the whole body, the server notices a hang-up and ends the context.
	ctx, cancel := context.WithTimeout(r.Context(), wait+callTimeout)
	defer cancel()
	_ = http.NewResponseController(w).SetWriteDeadline(arrived.Add(wait + callTimeout + writeTimeout))
	l, err := a.take(ctx, req.Name, ttl, arrived.Add(wait), opts)
	if err != nil {
		return err
	}
	reply(w, http.StatusOK, l.grant(arrived))
	return nil
}

func (a *lockAPI) extend(w http.ResponseWriter, r *http.Request) error {
	arrived := time.Now()
	var req extendRequest
	if err := readBody(w, r, &req); err != nil {
		return err
	}
	if req.TTLMs == nil {
		// A default could be much longer than the TTL that the client acquired with.
		return invalid("ttlMs is missing")
	}
	ttl, err := ttlOf(req.TTLMs)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
	defer cancel()
	l, err := a.prolong(ctx, req.Ticket, ttl)
	if err != nil {
		return err
	}
	reply(w, http.StatusOK, l.grant(arrived))
	return nil
}

func (a *lockAPI) release(w http.ResponseWriter, r *http.Request) error {
	var req releaseRequest
	if err := readBody(w, r, &req); err != nil {
		return err
	}
	if err := a.locks.ReleaseTicket(r.Context(), req.Ticket); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (a *lockAPI) inspect(w http.ResponseWriter, r *http.Request) error {
	query, err := readQuery(r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
	defer cancel()
	state, err := a.locks.Inspect(ctx, query.Get("name"))
	if err != nil {
		return err
	}
	reply(w, http.StatusOK, lockOf(state))
	return nil
}

func (a *lockAPI) list(w http.ResponseWriter, r *http.Request) error {
	query, err := readQuery(r)
	if err != nil {
		return err
	}
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	if err != nil {
		return invalid("limit must be a whole number from 1 to 1000")
	}
	ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
	defer cancel()
	found, err := a.locks.List(ctx, query.Get("prefix"), mongolock.After(query.Get("after")), mongolock.WithPageSize(limit))
	if err != nil {
		return err
	}
	answer := page{Locks: []lock{}, Next: found.Next}
	for _, state := range found.Locks {
		answer.Locks = append(answer.Locks, lockOf(state))
	}
	reply(w, http.StatusOK, answer)
	return nil
}
