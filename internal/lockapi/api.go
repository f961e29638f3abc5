// Package lockapi offers locks to programs in any language, over HTTP and WebSocket, and in the same
// style jobs. openapi.yaml describes both. Authentication is the caller's business.
//
// A replica keeps no lease. It waits in the queue for its client, and hands the lease over the
// moment it is granted; the client gets the ticket. So any replica can extend or release the lease,
// and neither the death nor the shutdown of this one cuts it short.
//
// Once a grant may have reached its client, only the client ends it early. A broken connection shows
// nothing of what the client believes, so the claim then stays until it lapses.
package lockapi

import (
	"cmp"
	"context"
	_ "embed"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tenure/tenure/mongolock"
)

const (
	// Prefix begins the path of every route.
	Prefix = "/v1/"

	// MaxClients is how many acquire requests and sockets a replica has open at most.
	MaxClients = 2048

	// callTimeout is how long MongoDB gets, on top of any wait. It outlasts an election.
	callTimeout = 20 * time.Second
	// writeTimeout is how long a client gets to take an answer.
	writeTimeout = 10 * time.Second
)

//go:embed openapi.yaml
var openAPI string

type api struct {
	locks   *mongolock.Client
	clients *semaphore.Weighted
}

// New returns the handler of all paths under [Prefix]. When the context of a request ends, its wait
// or its socket does.
func New(locks *mongolock.Client) http.Handler {
	return (&api{locks: locks, clients: semaphore.NewWeighted(MaxClients)}).handler()
}

// A route writes its answer, or returns an error having written nothing.
type route func(w http.ResponseWriter, r *http.Request) error

func (a *api) routes() map[string]route {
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

func (a *api) handler() http.Handler { return handlerOf(a.routes()) }

func handlerOf(routes map[string]route) http.Handler {
	mux := http.NewServeMux()
	for pattern, serve := range routes {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				p := problemOf(err)
				reply(w, p.status, p)
			}
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		Refuse(w, http.StatusNotFound, "not_found", "no route has this method and path; GET /v1/openapi.yaml lists them")
	})
	return mux
}

// counted limits the routes that can stay open. Holders can thus always extend and release.
func (a *api) counted(next route) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		if !a.clients.TryAcquire(1) {
			return unavailable("this replica has all the waiting clients and sockets that it takes; try another")
		}
		defer a.clients.Release(1)
		return next(w, r)
	}
}

func (a *api) acquire(w http.ResponseWriter, r *http.Request) error {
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

func (a *api) extend(w http.ResponseWriter, r *http.Request) error {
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

func (a *api) release(w http.ResponseWriter, r *http.Request) error {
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

func (a *api) inspect(w http.ResponseWriter, r *http.Request) error {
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

func (a *api) list(w http.ResponseWriter, r *http.Request) error {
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

// readQuery refuses what URL.Query would drop in silence.
func readQuery(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, invalid("%v; percent-encode the values in the query", err)
	}
	return query, nil
}

func describe(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = io.WriteString(w, openAPI)
	return nil
}
