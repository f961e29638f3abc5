package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"
)

// A Debounce lets later starts with its key change a run that has not been claimed yet.
type Debounce struct {
	Key string `bson:"key"`
	// Until is the latest that they can put the run off to.
	Until time.Time `bson:"until"`
}

// MakeUnique makes a new run one for InsertUnique. It takes its group's slot, as the run of a
// schedule does, so every format frees the key when the run ends.
func (r *Run) MakeUnique(key string) {
	r.regroup("unique", key)
	r.Unique, r.Slot = key, true
}

// MakeDebounced makes a new run one for InsertDebounced.
func (r *Run) MakeDebounced(d Debounce) {
	r.regroup("debounce", d.Key)
	r.Debounce = &d
}

// regroup gives the runs of a job that share a key one group, within which an index can be unique
// also in a sharded collection.
func (r *Run) regroup(kind, key string) {
	sum := sha256.Sum256([]byte(r.Job + "\x00" + key))
	r.Group = kind + "-" + hex.EncodeToString(sum[:16])
	r.ID = r.Group + "@" + r.ID
}

// Merging stores new runs unless one of the same group stands in for them. Both methods join a
// transaction that ctx carries, and return the ids of the runs that stand for those given.
type Merging interface {
	// InsertUnique stores each run unless another has its slot.
	InsertUnique(ctx context.Context, runs []*Run) ([]string, error)
	// InsertDebounced stores the run unless one of its group is pending and was never claimed. That
	// one then takes its input and, as far as its Debounce allows, its due time.
	InsertDebounced(ctx context.Context, run *Run) (string, error)
}
