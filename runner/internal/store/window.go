package store

import (
	"context"
	"time"
)

// Windows is the rates collection.
type Windows interface {
	// Windows returns a window for each id, in order. One that is not stored is empty.
	Windows(ctx context.Context, ids []string) ([]*Window, error)
	// SaveWindows writes each window that is unchanged since it was read, and reports which it wrote.
	SaveWindows(ctx context.Context, windows []*Window) ([]bool, error)
}

// A Window is the attempts that count against one rate limit. Every write is a compare-and-swap.
type Window struct {
	ID     string `bson:"_id"`
	Format int    `bson:"v"`
	// Rev changes with every write.
	Rev       string    `bson:"rev"`
	Uses      []Use     `bson:"uses"`
	ExpiresAt time.Time `bson:"expiresAt"`
}

// A Use is N attempts that count until a time.
type Use struct {
	N     int       `bson:"n"`
	Until time.Time `bson:"until"`
	// Reservation is set until their node has said how many of them began, and when.
	Reservation string `bson:"reservation,omitempty"`
}
