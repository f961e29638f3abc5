package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/tenure/tenure/mongolock"
)

// A problem is an error as a client gets it. Clients match the code, so codes never change.
type problem struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (p *problem) Error() string { return p.Message }

// Refuse answers with an error in the API's format.
func Refuse(w http.ResponseWriter, status int, code, message string) {
	reply(w, status, problem{status, code, message})
}

func invalid(format string, args ...any) error {
	return &problem{http.StatusBadRequest, "invalid", fmt.Sprintf(format, args...)}
}

func unavailable(message string) *problem {
	return &problem{http.StatusServiceUnavailable, "unavailable", message}
}

func problemOf(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	as := func(status int, code string) *problem { return &problem{status, code, err.Error()} }
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, mongolock.ErrClosed):
		// If it was the client that hung up, nobody reads this.
		return unavailable("this replica is shutting down; try another")
	case errors.Is(err, mongolock.ErrInvalid):
		return as(http.StatusBadRequest, "invalid")
	case errors.Is(err, mongolock.ErrBadTicket):
		return &problem{http.StatusBadRequest, "bad_ticket", "the ticket is missing, garbled or from another database; send the one from the grant, whole"}
	case errors.Is(err, mongolock.ErrLocked):
		return as(http.StatusConflict, "locked")
	case errors.Is(err, mongolock.ErrLeaseLost):
		return as(http.StatusGone, "lease_lost")
	case errors.Is(err, mongolock.ErrRevoked):
		return as(http.StatusConflict, "revoked")
	case errors.Is(err, mongolock.ErrQueueFull):
		return as(http.StatusTooManyRequests, "queue_full")
	case errors.Is(err, mongolock.ErrBadDocument):
		return as(http.StatusInternalServerError, "bad_document")
	}
	return unavailable(err.Error())
}
