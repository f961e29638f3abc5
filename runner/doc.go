// Package runner executes durable jobs and cron schedules, with MongoDB as its only server.
//
// # What is not guaranteed
//
// A step executes at least once, not exactly once: a process can die after the step's effect and
// before its result is stored. Give the service that the step calls a [StepKey]. Likewise a frozen
// process can thaw in the middle of an attempt that another node has taken over. Its context ends
// and the runner refuses its writes, but only an idempotency key or [Attempt.Token] protects
// systems outside.
//
// # Terms
//
// A job is a named, typed function ([Define]). A run is one durable execution of it ([Job.Start]),
// made in attempts. A schedule starts runs at ticks ([Job.Schedule], [Job.PutSchedule]). The nodes
// of a namespace elect a leader, which alone fires ticks; a tick has at most one run.
//
// Every attempt calls the function from the top. A [Step] that has finished returns its stored
// result instead of executing. [Sleep], [Signal.Wait] and [ChildRun.Result] park the run: they
// return [ErrHalted], the function returns it, and a later attempt on any node goes on from there.
//
// [Select] waits for the first of several things, [Map] for a child for each of many inputs, and [Lock]
// for a key. A [Query] publishes a run's state, an [Update] answers a request, and [Continue] lets a
// run go on without an end.
//
// # States
//
//	pending ──claim──▶ running ──▶ succeeded, failed or cancelled
//	   ▲                │   ▲
//	   └─retry, deploy──┤   │ claim, at the due time or after a signal
//	                    ▼   │
//	                   waiting
//
// A running run is under a lease that its node renews. If the lease lapses, any node that has the
// job records the attempt as failed, and the retry policy decides what follows. Leases, ticks and
// sleeps go by the database's clock. The clocks of the replica set's members are assumed to agree
// within a tenth of the TTL.
package runner
