package mongolock

import "context"

// A store keeps the documents. Each method is one atomic step on one name, and
// what it reads or changes is durable. A name without a document reads as a
// record without claims.
type store interface {
	// identity tells this store's tickets from those of others.
	identity() string

	// write applies a batch. No earlier write of the same sequence can take
	// effect after it, even if its sender gave up on it.
	write(ctx context.Context, b batch, seq *sequence) (result, error)

	// unblock aborts the group commits that are under way, in any client, and the
	// transactions of claims that are gone.
	unblock(ctx context.Context) error

	// revoke marks a live claim, and reports whether there was one.
	revoke(ctx context.Context, key claimKey) (bool, error)

	read(ctx context.Context, name string) (*record, error)
	list(ctx context.Context, sel selection) ([]*record, error)

	// transact runs fn in a transaction that commits only if it comes before
	// every such transaction of the claim's successors. It returns a refusal if
	// the claim is no longer usable.
	transact(ctx context.Context, ref claimRef, cfg transactionConfig, fn func(context.Context) error) error
}

// A refusal says why a claim cannot start a transaction.
type refusal struct{ error }

// A selection picks names, in byte order.
type selection struct {
	prefix, after string
	minClaims     int // live ones
	limit         int // 0 for all
}
