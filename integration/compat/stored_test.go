//go:build unix

package compat

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// The node "old" of a release, which is faulty, executes commonJobs and crashes. The node "new" of
// the checkout has rareJobs too, which "old" lacked or left to a process of their own.
const (
	commonJobs = "script,limited,slow-retry,no-retry,timed"
	rareJobs   = "absent,drained,starter,reporter"
)

func TestStoredDocumentsComeToTheirRightEnd(t *testing.T) {
	t.Parallel()
	if *record != "" {
		recordDocuments(t, *record)
		return
	}
	eachRelease(t, func(t *testing.T, commit string) {
		program(t, "worker", checkout) // before the restored leases begin to run out
		uri, db := releaseDB(t, commit)
		age := restore(t, db, readLines(t, commit, "documents.jsonl"))
		n := openNamespace(t, uri, db)
		t.Run("locks that last", func(t *testing.T) { testLastingLocks(t, db) })

		client := n.worker(checkout)
		reading := readLines(t, commit, "reading.jsonl")
		for i := range reading {
			reading[i] = shift(reading[i], age)
		}
		wantFacts(t, values(t, reading), values(t, client.do("read")))
		due := map[string]time.Time{}
		for _, r := range storedRuns {
			due[r.id] = must(n.DescribeRun(t.Context(), r.id))(t).DueAt
		}

		n.worker(checkout, "-node", "new", "-jobs", commonJobs+","+rareJobs, "-declare", "step tick hangs")
		for _, r := range storedRuns {
			n.play(client, r.id, r.upgraded)
		}
		t.Run("locks that lapse", func(t *testing.T) { testLapsingLocks(t, db) })
		// A subtest fails by itself, so that one run that is stuck does not hide the others.
		for _, r := range storedRuns {
			t.Run("run "+r.id, func(t *testing.T) { r.test(n.in(t), due[r.id]) })
		}
		for _, s := range storedSchedules {
			t.Run("schedule "+s.name, func(t *testing.T) { s.test(n.in(t)) })
		}
		t.Run("declared schedules", func(t *testing.T) { testDeclaredSchedules(n.in(t)) })
		t.Run("paused schedules", func(t *testing.T) { testPausedSchedules(n.in(t)) })
	})
}

func (n namespace) in(t *testing.T) *namespace {
	n.t = t
	return &n
}

// values turns runs and schedules into a fact for each of their values.
func values(t *testing.T, lines []string) (facts []string) {
	for _, line := range lines {
		var of struct{ ID, Name string }
		check(t, json.Unmarshal([]byte(line), &of))
		walkJSON(t, line, func(path string, value json.RawMessage) {
			if !strings.ContainsAny(string(value[:1]), "{[") {
				facts = append(facts, fmt.Sprintf("%s%s reads as having %s = %s", of.ID, of.Name, path, value))
			}
		})
	}
	return facts
}

// play gives a worker commands, in which "$" stands for id. "until ID STAGE" waits for a stage.
func (n *namespace) play(w *worker, id string, commands []string) {
	n.t.Helper()
	for _, command := range commands {
		command = strings.ReplaceAll(command, "$", id)
		if words := strings.SplitN(command, " ", 3); words[0] == "until" {
			n.awaitStage(words[1], words[2])
		} else {
			w.do(command)
		}
	}
}

// recordDocuments has a release leave documents in every state, and keeps them with its own reading of them.
func recordDocuments(t *testing.T, commit string) {
	uri, db := releaseDB(t, commit)
	oldNode := func(n *namespace, jobs, crashAt string) *worker {
		return n.worker(commit, "-node", "old", "-faulty", "-ttl", "3s", "-jobs", jobs, "-crash-at", crashAt)
	}
	// The release creates the collections and indexes, before the checkout opens them to watch.
	old := oldNode(&namespace{t: t, uri: uri, db: db}, commonJobs, tornTick)
	n := openNamespace(t, uri, db)

	old.do("declare dormant step tick")
	n.awaitSchedule("dormant", "to fire", func(s runner.ScheduleInfo) bool { return s.Fired > 0 })
	old.do("reload " + strings.ReplaceAll(commonJobs, ",", " "))
	old.do("declare declared step tick hangs")
	old.do("schedule failing script pause-on-failure : step tick breaks")
	n.awaitSchedule("failing", "to pause", func(s runner.ScheduleInfo) bool { return s.Paused })
	old.do("lock")
	for _, r := range storedRuns {
		w := old
		if r.ownJob != "" {
			w = oldNode(n, r.ownJob, r.crashAt)
		}
		n.play(old, r.id, r.running[:1])
		n.play(w, r.id, r.running[1:])
		if r.crashAt != "" {
			mongotest.Receive(t, "the crash in "+r.id, w.exited)
		} else if r.ownJob != "" {
			w.drain()
		}
	}
	for _, s := range storedSchedules {
		n.play(old, s.name, s.running)
	}
	mongotest.Receive(t, "the crash in the middle of firing", old.exited)

	client := n.worker(commit)
	for _, r := range storedRuns {
		n.play(client, r.id, r.running[len(r.running)-1:]) // It has not moved on meanwhile.
		n.play(client, r.id, r.crashed)
	}
	for _, s := range storedSchedules {
		n.play(client, s.name, s.crashed)
	}
	writeLines(t, commit, "reading.jsonl", client.do("read"))
	writeLines(t, commit, "documents.jsonl", dump(t, db))
}
