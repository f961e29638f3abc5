package runner

import (
	"errors"
	"fmt"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/payload"
	"github.com/tenure/tenure/runner/internal/replay"
	"github.com/tenure/tenure/runner/internal/setup"
)

// A Codec changes the JSON of values on their way to and from the database, to encrypt or compress
// them. It must be safe for concurrent use.
type Codec interface {
	// Encode may give other bytes each time, and up to 1 KiB more than a value's limit.
	Encode(data []byte) ([]byte, error)
	// Decode is the reverse. It must return an error for bytes that it has no key for.
	Decode(data []byte) ([]byte, error)
}

// WithCodec passes the inputs of runs and schedules, the results of runs and steps, signals, updates,
// queries and progress through codec. Values that were stored without one are still read. Ids, names,
// errors and carried values stay as they are.
//
// A node that cannot decode a value of a run logs that and gives the run back, which spends no attempt.
// It then leaves the run to other nodes for a TTL.
func WithCodec(codec Codec) Option { return func(c *setup.Config) { c.Codec = codec } }

// pack gives v as it is to be stored. The codec may be nil.
func pack[T any](codec Codec, what string, v T, limit int) (string, error) {
	text, err := encode(what, v, limit)
	if err != nil {
		return "", err
	}
	return packJSON(codec, what, text, limit)
}

func packJSON(codec Codec, what, text string, limit int) (string, error) {
	const overhead = 1 << 10
	stored, err := payload.Encode(codec, text)
	switch {
	case err != nil:
		return "", fmt.Errorf("encode %s: %w", what, err)
	case len(stored) > payload.Size(limit+overhead):
		return "", failure.TooLarge("the codec makes more than %d bytes of %s", limit+overhead, what)
	}
	return stored, nil
}

// unpack is the reverse of pack.
func unpack[T any](codec Codec, what, stored string) (none T, _ error) {
	text, err := payload.Decode(codec, stored)
	if err != nil {
		return none, fmt.Errorf("%s: %w", what, err)
	}
	return decode[T](what, text)
}

// load is unpack for a value of the pass's own run. If this node cannot decode it, the pass halts.
func load[T any](p *replay.Pass, what, stored string) (T, error) {
	v, err := unpack[T](p.Env().Codec, what, stored)
	if errors.Is(err, payload.ErrUndecodable) {
		err = p.Misuse(err)
	}
	return v, err
}
