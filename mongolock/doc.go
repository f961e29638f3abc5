// Package mongolock provides distributed locks on MongoDB: exclusive, shared
// and counted, served in the order of arrival, with leases that renew
// themselves and fence tokens that never go back.
//
// # What a lock does not promise
//
// No lock can stop a process that was paused past its lease from waking up and
// writing. Work under [Lease.Context], which ends before anyone else is granted
// the name, and guard what matters with the token: [Update] and
// [Lease.Transaction] do so for MongoDB.
//
// Leases assume that, over one TTL, this machine's clock and those of the
// replica set's members do not part by more than a tenth of the TTL (about three
// seconds from a TTL of 30 seconds on). How far a client's clock is off does not
// matter. Fenced writes assume nothing of either.
//
// # How it works
//
// Each name has one document, in which every holder and waiter has a claim with
// a token, a weight and a limit. In the order of their tokens, a claim holds
// when the weights up to it add up to no more than the smallest limit among
// them. An exclusive lock has weight 1 and limit 1, a shared one has no limit,
// and a semaphore's limit is its size.
//
// Acquiring adds a claim and releasing removes it, in a majority write that a
// client shares between all its callers on that name. A client stores 64 waiters
// for a name, and any more wait in the client, in the order of their calls.
// Waiters hear of removals from a change stream, or poll where there is none.
// A claim that is not renewed lapses, and the next write to the name drops it.
package mongolock
