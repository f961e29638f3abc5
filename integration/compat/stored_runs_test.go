//go:build unix

package compat

import (
	"strings"
	"time"
)

// A storedRun is a run that a release leaves in some state. See [namespace.play] for the commands.
type storedRun struct {
	id string
	// The commands for the release while its node runs, which end by waiting for the state; for the
	// release after the crash; and for the checkout.
	running, crashed, upgraded []string
	// ownJob has a node to itself, which stops after the commands, or crashes at a command to MongoDB.
	ownJob, crashAt string

	// outcome is the run's end, and executes the steps of its family that the checkout executes, in order.
	outcome, executes string
	// timed says that it waits for a time, and must not end before it.
	timed bool
}

const saga = "compensate u1 script step undo1; step a; compensate u2 script step undo2; "

// The timed ones come last, so that their time has not come when the recording ends.
var storedRuns = []storedRun{
	{
		id: "drained", ownJob: "drained",
		running: []string{"start $ drained step a; step b hangs; attempt n", "until $ running a", "interrupt", "until $ pending a"},
		outcome: "succeeded a=old b=new n=1", executes: "b",
	}, {
		id: "child-not-stored", ownJob: "starter", crashAt: `"parent"`,
		running: []string{"start $ starter child c script step a; await c", "until $ running c?"},
		outcome: "succeeded c=(a=new)", executes: "a",
	}, {
		id: "child-not-reported", ownJob: "reporter", crashAt: `-result`,
		running: []string{"start $ script child c reporter wait w 0, step a; await c", "until $ waiting c?", "signal $/c go", "until $/c succeeded w a"},
		outcome: "succeeded c=(w=go a=old)",
	}, {
		id:      "pending",
		running: []string{"start $ absent step a", "until $ pending"},
		outcome: "succeeded a=new", executes: "a",
	}, {
		id:      "signalled-early",
		running: []string{"start $ absent wait v 0; wait w 0", "signal $ one", "until $ pending"}, upgraded: []string{"signal $ one", "signal $ two"},
		outcome: "succeeded v=one w=two",
	}, {
		id:      "running",
		running: []string{"start $ script step a; handle b refused; progress p; step c hangs; attempt n", "until $ running a b"},
		outcome: "succeeded a=old b=refused p=old c=new n=2", executes: "c",
	}, {
		id:      "running-with-a-permit",
		running: []string{"start $ limited step a; step b hangs", "until $ running a"},
		outcome: "succeeded a=old b=new", executes: "b",
	}, {
		id:      "running-its-last-attempt",
		running: []string{"start $ no-retry " + saga + "step b hangs", "until $ running u1 a u2"},
		outcome: "failed lost", executes: "undo2 undo1",
	}, {
		id:      "running-and-cancelled",
		running: []string{"start $ script " + saga + "step b hangs", "until $ running u1 a u2"}, crashed: []string{"cancel $"},
		outcome: "cancelled cancelled", executes: "undo2 undo1",
	}, {
		id:      "awaiting-a-signal",
		running: []string{"start $ script wait v 0; wait w 1h; step a", "signal $ one", "until $ waiting v w?"}, upgraded: []string{"signal $ one", "signal $ two"},
		outcome: "succeeded v=one w=two a=new", executes: "a",
	}, {
		id:      "woken-by-a-signal",
		running: []string{"start $ script step a; wait w 1h", "until $ waiting a w?"}, crashed: []string{"signal $ one", "signal $ spare"},
		outcome: "succeeded a=old w=one",
	}, {
		id:      "woken-by-a-cancel",
		running: []string{"start $ script " + saga + "wait w 0", "until $ waiting u1 a u2 w?"}, crashed: []string{"cancel $"},
		outcome: "cancelled cancelled", executes: "undo2 undo1",
	}, {
		id:      "cancelled-later",
		running: []string{"start $ script compensate u script step undo; child c script sleep s 1h; await c", "until $ waiting u c?"}, upgraded: []string{"cancel $"},
		outcome: "cancelled cancelled", executes: "undo",
	}, {
		id:      "awaiting-a-child",
		running: []string{"start $ script child c script step a; child d script step b, step e hangs; await c; await d", "until $/d running b", "until $ waiting c d?"},
		outcome: "succeeded c=(a=old) d=(b=old e=new)", executes: "e",
	}, {
		id:      "aborting-a-child",
		running: []string{"start $ script compensate u script step undo; child c script compensate v absent step inner, wait w 0; wait go 0; step a refused", "until $/c waiting v w?", "signal $ go", "until $/c/v pending", "until $ waiting u c? go a"},
		outcome: "failed refused", executes: "inner undo",
	}, {
		id:      "compensating",
		running: []string{"start $ script compensate u1 script step undo1; compensate u2 script step x, step undo2 hangs; compensate u3 script step undo3; step a refused", "until $/u2 running x"},
		outcome: "failed refused", executes: "undo2 undo1",
	}, {
		id:      "compensating-after-a-failure",
		running: []string{"start $ script compensate u1 absent step undo1; compensate u2 script step undo2 refused; step a refused", "until $/u1 pending"},
		outcome: "failed compensation_failed", executes: "undo1",
	}, {
		id:      "compensated",
		running: []string{"start $ script " + saga + "step b refused", "until $ failed u1 a u2 b u2 u1"},
		outcome: "failed refused",
	}, {
		id:      "succeeded",
		running: []string{"start $ script step a", "until $ succeeded a"}, upgraded: []string{"start $ script step a"},
		outcome: "succeeded a=old",
	}, {
		id:      "outlived-by-a-child",
		running: []string{"start $ script child c absent step a", "until $/c pending"}, upgraded: []string{"until $/c succeeded a"},
		outcome: "succeeded", executes: "a",
	}, {
		id:      "failed",
		running: []string{"start $ script handle a breaks; step b; step c breaks", "until $ failed a b c"}, upgraded: []string{"retry $"},
		outcome: "succeeded a=breaks b=old c=new", executes: "c",
	}, {
		id:      "failed-by-a-child",
		running: []string{"start $ script child c script step a, step b breaks; await c", "until $ failed c"}, upgraded: []string{"retry $"},
		outcome: "succeeded c=(a=old b=new)", executes: "b",
	}, {
		id:      "retried",
		running: []string{"start $ script step a; step b breaks", "until $ failed a b"}, crashed: []string{"retry $"},
		outcome: "succeeded a=old b=new", executes: "b",
	}, {
		id:      "cancelled",
		running: []string{"start $ script step a; wait w 0", "until $ waiting a w?", "cancel $", "until $ cancelled a w?"}, upgraded: []string{"retry $", "signal $ one"},
		outcome: "succeeded a=old w=one",
	}, {
		id: "delayed", timed: true,
		running: []string{"delay $ 6s script step a", "until $ pending"},
		outcome: "succeeded a=new", executes: "a",
	}, {
		id: "awaiting-an-attempt", timed: true,
		running: []string{"start $ slow-retry step a; stumble p; attempt n", "until $ pending a"},
		outcome: "succeeded a=old n=2",
	}, {
		id: "awaiting-a-step", timed: true,
		running: []string{"start $ script step a stumbles; attempt n", "until $ waiting a?"},
		outcome: "succeeded a=new n=1", executes: "a",
	}, {
		id: "sleeping", timed: true,
		running: []string{"start $ script step a; sleep s 6s; step b", "until $ waiting a s?"},
		outcome: "succeeded a=old b=new", executes: "b",
	}, {
		id: "awaiting-a-timeout", timed: true,
		running: []string{"start $ script wait w 6s", "until $ waiting w?"},
		outcome: "failed signal_timeout",
	}, {
		id: "awaiting-its-deadline", timed: true,
		running: []string{"start $ timed sleep s 1h", "until $ waiting s?"},
		outcome: "failed run_timeout",
	},
}

func (r storedRun) test(n *namespace, due time.Time) {
	t := n.t
	run := n.awaitEnd(r.id)
	equal(t, "outcome", outcome(run), r.outcome)
	if r.timed && (due.IsZero() || run.EndedAt.Before(due)) {
		t.Errorf("it was due at %v, and ended at %v", due, run.EndedAt)
	}
	var executed []string
	keys := map[[2]string]string{}
	for _, e := range n.effects(family(r.id)) {
		if e.Node == "new" {
			executed = append(executed, e.Step)
		}
		if key, again := keys[[2]string{e.Run, e.Step}]; again {
			equal(t, "the key of step "+e.Step, e.Key, key)
		}
		keys[[2]string{e.Run, e.Step}] = e.Key
	}
	equal(t, "steps executed", strings.Join(executed, " "), r.executes)
}
