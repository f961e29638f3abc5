//go:build unix

package compat

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

// The same survey of the programs gives a release's facts and the checkout's. A fact is one line,
// and says so little that no addition can make it untrue.
func TestTheReleasedSurfaceRemains(t *testing.T) {
	t.Parallel()
	if *record != "" {
		writeLines(t, *record, "surface.txt", takeSurvey(t, *record))
		return
	}
	current := takeSurvey(t, checkout)
	eachRelease(t, func(t *testing.T, commit string) { wantFacts(t, readLines(t, commit, "surface.txt"), current) })
}

// A survey uses a scheduler in every way, and notes what it sees.
type survey struct {
	*namespace
	commit string
	dir    string
	facts  []string
}

const surveyToken = "a-token-of-some-length"

const surveyCrontab = `
# scheduler: name=env timeout=1m retries=1 retry-delay=2s overlap=allow catchup=all catchup-window=1h jitter=1ms
# scheduler: tz=Europe/Berlin start=2020-01-01 end=2999-01-01 pause-on-failure node=any
@yearly env; echo noise >&2
# scheduler: name=often
@every 1s true
# scheduler: name=fails
@yearly kill -9 $$
# scheduler: name=slow
@yearly sleep 600
`

func takeSurvey(t *testing.T, commit string) []string {
	uri := mongotest.URI(t)
	s := &survey{namespace: openNamespace(t, uri, mongotest.Connect(t, uri)), commit: commit, dir: t.TempDir()}
	s.write("crontab", surveyCrontab)
	s.help(nil)
	s.offlineCommands()

	replica := launch(t, s.command("run", "crontab", "--log-format", "json", "--listen", "0", "--lock-api", "--token", surveyToken))
	s.awaitSchedule("often", "to have a run that has ended", func(info runner.ScheduleInfo) bool {
		return slices.ContainsFunc(info.LastRuns, func(run runner.RunInfo) bool { return !run.EndedAt.IsZero() })
	})
	s.jobCommands()
	s.lockCommands()
	s.routes(regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(replica.log()))
	for line := range strings.Lines(replica.log()) {
		if strings.Contains(line, `"msg":"output"`) {
			s.shape("a line of output in the log", line)
		}
	}
	s.facts = append(s.facts, s.worker(commit).do("describe")...)
	return slices.Compact(slices.Sorted(slices.Values(s.facts)))
}

func (s *survey) note(format string, args ...any) {
	s.facts = append(s.facts, fmt.Sprintf(format, args...))
}

func (s *survey) write(name, text string) {
	check(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
}

func (s *survey) command(args ...string) *exec.Cmd {
	// A limit, for a command that has come to wait where it used to end.
	ctx, cancel := context.WithTimeout(s.t.Context(), 3*mongotest.Patience)
	s.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program(s.t, "scheduler", s.commit), args...)
	cmd.Dir = s.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "MONGODB_URI=" + s.uri, "SCHEDULER_CONNECT_TIMEOUT=1m"}
	return cmd
}

// run notes the exit code of a command, in which "ID" stands for id, and any JSON that it prints.
func (s *survey) run(command string, id ...string) string {
	cmd := s.command(strings.Fields(strings.ReplaceAll(command, "ID", strings.Join(id, "")))...)
	out, _ := cmd.Output() // The exit code tells of a failure.
	s.note("scheduler %s exits with %d", command, cmd.ProcessState.ExitCode())
	if strings.Contains(command, "--json") && len(out) > 0 {
		s.shape("scheduler "+strings.Fields(command)[0]+" --json", string(out))
	}
	return string(out)
}

var (
	index    = regexp.MustCompile(`\[\d+\]`)
	dateTime = regexp.MustCompile(`^"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)"$`)
)

// shape notes the type of each field in JSON.
func (s *survey) shape(of, text string) {
	s.t.Helper()
	walkJSON(s.t, text, func(path string, value json.RawMessage) {
		kind := map[byte]string{'{': "an object", '[': "an array", '"': "a string", 't': "a boolean", 'f': "a boolean", 'n': "null"}[value[0]]
		switch {
		case kind == "":
			kind = "a number"
		case dateTime.Match(value):
			kind = "a time"
		}
		if path != "" {
			s.note("%s has %s, %s", of, index.ReplaceAllString(path, "[]"), kind)
		}
	})
}

var (
	flagLine     = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S+)?  +(.*)$`)
	flagVariable = regexp.MustCompile(`\[\$(\w+)\]`)
	flagDefault  = regexp.MustCompile(`\(default (.*)\)$`)
	subcommand   = regexp.MustCompile(`(?m)^  ([a-z][\w-]*)  +[A-Z]`)
)

// help notes the flags of a command and of those below it.
func (s *survey) help(path []string) {
	name := strings.Join(append([]string{"scheduler"}, path...), " ")
	text := string(must(s.command(append(path, "--help")...).Output())(s.t))
	s.note("%s is a command", name)
	for _, match := range flagLine.FindAllStringSubmatch(text, -1) {
		short, flag, value, usage := match[1], name+" "+match[2], match[3], match[4]
		s.note("%s %s", flag, map[bool]string{true: "is a switch", false: "takes a value"}[value == ""])
		if short != "" {
			s.note("%s is also %s", flag, short)
		}
		if variable := flagVariable.FindStringSubmatch(usage); variable != nil {
			s.note("%s is also $%s", flag, variable[1])
		}
		if preset := flagDefault.FindStringSubmatch(usage); preset != nil {
			s.note("%s is %s by default", flag, preset[1])
		} else {
			s.note("%s is unset by default", flag)
		}
	}
	if strings.Contains(text, name+" [command]") {
		for _, match := range subcommand.FindAllStringSubmatch(text, -1) {
			s.help(append(slices.Clone(path), match[1]))
		}
	}
}

func (s *survey) offlineCommands() {
	s.write("system", "MAILTO=ops\n30 2 * * * root backup --all %input\n0~59 0~23 * * * root report\n")
	s.write("bad", "61 * * * * true\n")
	s.run("check crontab --json")
	s.run("check bad --json")
	s.run("next @daily --json")
	s.run("next")
	// Runs and schedules are stored under these names, and "~" must pick the same on old and new replicas.
	var checked struct {
		Jobs []struct{ Name, Expr, Command string }
	}
	check(s.t, json.Unmarshal([]byte(s.run("check system --system --json")), &checked))
	for _, job := range checked.Jobs {
		s.note("the entry for %q is named %s, with the expression %s", job.Command, job.Name, job.Expr)
	}
}

func (s *survey) variables(of, env string) {
	for _, name := range regexp.MustCompile(`SCHEDULER_\w+=`).FindAllString(env, -1) {
		s.note("the command of %s gets $%s", of, strings.TrimSuffix(name, "="))
	}
}

func (s *survey) jobCommands() {
	trigger := func(command string) string {
		var run struct{ ID string }
		check(s.t, json.Unmarshal([]byte(s.run(command)), &run))
		return run.ID
	}
	id := trigger("trigger env --wait --json")
	s.run("logs ID --json", id)
	s.variables("an entry", s.run("logs env"))
	s.run("logs ID --json", trigger("trigger fails --wait --json"))

	id = strings.TrimSpace(s.run("trigger slow"))
	s.awaitStage(id, "running")
	s.run("logs slow --json")
	s.run("cancel ID", id)
	s.awaitEnd(id)
	s.run("cancel ID --json", id) // again, now that the run has stopped changing
	s.run("pause often --note repairs --json")
	s.run("backfill env --from 2020-06-01 --through 2021-06-01 --json")
	s.run("runs fails --json")
	s.run("runs -n 1 --state failed,cancelled --json")
	s.run("status --json")
	s.run("resume often --json")
	s.run("logs no-such-run")

	// No node has this job, so its run stays as the command leaves it.
	must(runner.Remote[string, string](s.Runner, "absent").Start(s.t.Context(), "", runner.WithID("idle")))(s.t)
	s.run("cancel idle")
	s.run("retry idle --json")
}

func (s *survey) lockCommands() {
	s.variables("lock", s.run("lock free -- env"))
	s.run("lock free -- false")
	s.run("lock free -- no-such-program")
	s.run("lock free --max-hold 200ms -- sleep 600")
	s.run("lock free")
	s.worker(s.commit).do("lock")
	s.run("lock left --no-wait -- true")
	s.run("locks --json")
	s.run("revoke handed-over --json")
}
