package web

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/connect"
)

const (
	pingTimeout = 2 * time.Second
	// pingInterval keeps the checks, which need no token, from being a way to load MongoDB.
	pingInterval = time.Second

	notAttached = "starting: MongoDB has not been reached yet"
)

// health answers the checks. They need no token, so they tell nothing of hosts or causes.
type health struct {
	db       atomic.Pointer[mongo.Database]
	draining atomic.Bool

	mu      sync.Mutex
	pinged  time.Time
	reached bool
}

// live does not ask MongoDB, since restarting the scheduler mends no outage.
func (*health) live(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }

func (h *health) ready(w http.ResponseWriter, r *http.Request) {
	switch db := h.db.Load(); {
	case h.draining.Load():
		http.Error(w, "shutting down", http.StatusServiceUnavailable)
	case db == nil:
		http.Error(w, notAttached, http.StatusServiceUnavailable)
	case !h.reaches(r.Context(), db):
		http.Error(w, "MongoDB's primary cannot be reached", http.StatusServiceUnavailable)
	default:
		h.live(w, r)
	}
}

func (h *health) reaches(ctx context.Context, db *mongo.Database) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.pinged) >= pingInterval {
		// Others share the answer, so a caller that hangs up must not spoil it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
		defer cancel()
		h.reached = connect.Writable(ctx, db) == nil
		h.pinged = time.Now()
	}
	return h.reached
}
