// Package replay lets a job's function be called again and again, and go on where it stopped.
//
// A [Journal] is what an attempt knows of its run: the memos and the messages. A [Pass] is one call of
// the function. A [Call] is one named step or wait in a pass, from [Enter] to [Call.Leave]. It
// returns its memo if that is finished, and otherwise does its work and stores the memo.
//
// Every wait is [Call.Await] on any number of [Source] values and a timer. A new kind of wait is a
// new Source.
//
// A pass is in one of three states:
//
//	executing ── every call waits for long ──▶ parking
//	    └── the job returns, is stopped, or breaks a rule ──▶ halted
//
// In the last two its context has ended, and every call is refused with ErrHalted.
//
// What a pass saw, every later pass sees. So a call whose own context ends is stored as given up,
// before anything else is begun or stored.
package replay
