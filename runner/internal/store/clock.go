package store

import (
	"context"
	"time"
)

// A Clock brackets the database's time, to the millisecond that documents store.
type Clock interface {
	// Now is not ahead of the database. What is due by it is due.
	Now() time.Time
	// Latest is not behind the database. A lease or a sleep that counts from it is never short.
	// After a jump of this machine's clock it asks the database, and can fail.
	Latest(ctx context.Context) (time.Time, error)
	// Refresh asks the database again if the last answer is old.
	Refresh(ctx context.Context) error
	// Sync asks it in any case.
	Sync(ctx context.Context) error
}

// Never is the due time of a run that only a message can wake.
func Never() time.Time { return time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC) }

// Ceil rounds a due time up to what a document can store.
func Ceil(t time.Time) time.Time { return t.Add(time.Millisecond - 1).Truncate(time.Millisecond).UTC() }
