package lockapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tenure/tenure/mongolock"
)

const (
	maxBody = 64 << 10 // of a request or a message; the longest fields fit with every byte escaped
	minTTL  = time.Second
	maxTTL  = 24 * time.Hour
	maxWait = time.Hour
)

// An integer is one as JSON Schema has it: also 30000.0 and 3e4, which is how
// many languages write the result of arithmetic.
type integer int64

func (n *integer) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*int64)(n))
	var f float64
	if err != nil && json.Unmarshal(data, &f) == nil && f == math.Trunc(f) && math.Abs(f) <= 1<<53 {
		*n, err = integer(f), nil
	}
	return err
}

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

func milliseconds(field string, ms *integer, usual, least, most time.Duration) (time.Duration, error) {
	if ms == nil {
		return usual, nil
	}
	if int64(*ms) < least.Milliseconds() || int64(*ms) > most.Milliseconds() {
		return 0, invalid("%s is %d, and must be from %d to %d milliseconds", field, *ms, least.Milliseconds(), most.Milliseconds())
	}
	return time.Duration(*ms) * time.Millisecond, nil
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

// decode is strict, since a misspelt field would give another lock than the client means.
func decode[T any](data []byte, into *T) error {
	if !utf8.Valid(data) {
		// The decoder would replace the bytes, and so make one name of several.
		return invalid("the JSON must be in UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mistyped.Field != "" {
		field := mistyped.Field[strings.LastIndex(mistyped.Field, ".")+1:]
		return invalid("%s cannot be this %.40s; GET /v1/openapi.yaml has the types", field, mistyped.Value)
	}
	if err != nil {
		return invalid("send one JSON object with the fields in /v1/openapi.yaml: %.100v", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return invalid("send one JSON object, and nothing after it")
	}
	return nil
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the client has gone.
}
