package httpapi

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/tenure/tenure/mongolock"
)

const (
	maxBody = 64 << 10 // of a request or a message; the longest fields fit with every byte escaped
	minTTL  = time.Second
	maxTTL  = 24 * time.Hour
	maxWait = time.Hour
)

type acquireRequest struct {
	Name    string   `json:"name"`
	TTLMs   *integer `json:"ttlMs"`
	WaitMs  *integer `json:"waitMs"`
	Shared  bool     `json:"shared"`
	Size    *integer `json:"size"`
	Permits *integer `json:"permits"`
	Owner   string   `json:"owner"`
	Value   string   `json:"value"`
}

type extendRequest struct {
	Ticket string   `json:"ticket"`
	TTLMs  *integer `json:"ttlMs"`
}

type releaseRequest struct {
	Ticket string `json:"ticket"`
}

type grant struct {
	Name       string `json:"name"`
	FenceToken int64  `json:"fenceToken"`
	Ticket     string `json:"ticket"`
	ValidForMs int64  `json:"validForMs"`
}

type claim struct {
	Owner      string    `json:"owner"`
	Value      string    `json:"value,omitempty"`
	FenceToken int64     `json:"fenceToken"`
	Shared     bool      `json:"shared"`
	Permits    int       `json:"permits"`
	Size       int       `json:"size,omitempty"`
	Since      time.Time `json:"since"`
	ExpiresAt  time.Time `json:"expiresAt"`
	Revoked    bool      `json:"revoked"`
}

type lock struct {
	Name    string  `json:"name"`
	Holders []claim `json:"holders"`
	Waiters []claim `json:"waiters"`
}

type page struct {
	Locks []lock `json:"locks"`
	Next  string `json:"next,omitempty"`
}

func lockOf(state mongolock.State) lock {
	describe := func(claims []mongolock.Claim) []claim {
		out := make([]claim, len(claims))
		for i, c := range claims {
			out[i] = claim{
				Owner: c.Owner, Value: c.Value, FenceToken: c.Token, Shared: c.Limit == 0, Permits: c.Weight, Size: c.Limit,
				Since: c.Since.UTC(), ExpiresAt: c.ExpiresAt.UTC(), Revoked: c.Revoked,
			}
		}
		return out
	}
	return lock{Name: state.Name, Holders: describe(state.Holders), Waiters: describe(state.Waiters)}
}

// options checks all but the wait, whose default depends on the transport.
func (req acquireRequest) options(r *http.Request) (time.Duration, []mongolock.Option, error) {
	ttl, err := ttlOf(req.TTLMs)
	if err != nil {
		return 0, nil, err
	}
	opts := []mongolock.Option{mongolock.WithTTL(ttl), mongolock.WithOwner(cmp.Or(req.Owner, r.RemoteAddr)), mongolock.WithValue(req.Value)}
	switch {
	case req.Shared && req.Size != nil:
		return 0, nil, invalid("a lock is shared or has a size, not both")
	case req.Permits != nil && req.Size == nil:
		return 0, nil, invalid("permits needs size, the number of permits that there are")
	case req.Shared:
		opts = append(opts, mongolock.Shared())
	case req.Size != nil:
		opts = append(opts, mongolock.WithPermits(int(*cmp.Or(req.Permits, new(integer(1)))), int(*req.Size)))
	}
	return ttl, opts, mongolock.Validate(req.Name, opts...)
}

func ttlOf(ms *integer) (time.Duration, error) {
	return milliseconds("ttlMs", ms, mongolock.DefaultTTL, minTTL, maxTTL)
}

func readBody[T any](w http.ResponseWriter, r *http.Request, into *T) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return &problem{http.StatusRequestEntityTooLarge, "too_large", "the body is larger than 64 KiB"}
	} else if err != nil {
		return invalid("the body did not arrive whole: %v", err)
	}
	return decode(body, into)
}
