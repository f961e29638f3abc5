package dashboard

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/cron"
)

// An action is something that a visitor can do. Its form names it in "do", and its target in "name".
type action struct {
	Verb, Effect string
	// Final marks what cannot be undone.
	Final  bool
	Fields []field
	// done is the notice afterwards, in which # stands for the count that do returns.
	done string
	// page is where the action is offered, and ends in a query.
	page    func(form url.Values) string
	prepare func(context.Context, *dashboard, *confirmation) error
	do      actionFunc
}

type actionFunc func(context.Context, *dashboard, url.Values) (int, error)

type field struct {
	Name, Label, Type string
	Required          bool
	// Value is what the form shows at first.
	Value string
}

func actionOf(form url.Values) (action, error) {
	a, known := actions()[form.Get("do")]
	if !known {
		return a, badRequest(fmt.Sprintf("There is no action %.40q.", form.Get("do")))
	}
	return a, nil
}

func actions() map[string]action {
	at := func(prefix string) func(url.Values) string {
		return func(form url.Values) string { return prefix + url.QueryEscape(form.Get("name")) }
	}
	schedulePage, runPage, jobPage := at("runs?schedule="), at("run?id="), at("jobs?prefix=")
	listPage := func(form url.Values) string { return "runs?" + searchOf(form).Encode() }
	note := []field{{Name: "note", Label: "Note, to tell others why", Type: "text"}}
	return map[string]action{
		"trigger": {
			Verb: "Trigger", Effect: "A run of the schedule starts now, even if it is paused.", Final: true, done: "Started a run.", page: schedulePage,
			do: func(ctx context.Context, d *dashboard, form url.Values) (int, error) {
				_, err := d.runner.Trigger(ctx, form.Get("name"))
				return 1, err
			},
		},
		"pause": {
			Verb: "Pause", Effect: "The schedule stops firing until it is resumed. Runs that have started go on.", Fields: note,
			done: "Paused the schedule.", page: schedulePage, do: noted((*runner.Runner).Pause),
		},
		"resume": {
			Verb: "Resume", Effect: "The schedule fires again. The ticks of the pause do not run.",
			done: "Resumed the schedule.", page: schedulePage, do: named((*runner.Runner).Resume),
		},
		"backfill": {
			Verb: "Backfill", Effect: "Each tick between these times gets a run, unless it has one. The limit is 1,000 ticks.", Final: true,
			Fields: []field{
				{Name: "from", Label: "From", Type: "datetime-local", Required: true},
				{Name: "through", Label: "Through", Type: "datetime-local", Required: true},
			},
			done: "Ticks queued: #.", page: schedulePage, do: backfill,
			prepare: func(ctx context.Context, d *dashboard, c *confirmation) error {
				s, err := d.runner.DescribeSchedule(ctx, c.Target)
				c.Effect += fmt.Sprintf(" The times are in %s.", s.Zone)
				return err
			},
		},
		"cancel": {
			Verb: "Cancel", Effect: "The run and its children stop, and its compensations run.", Final: true, done: "Asked the run to stop.", page: runPage,
			do: named(func(r *runner.Runner, ctx context.Context, id string) error { return r.Cancel(ctx, id) }),
		},
		"retry": {
			Verb: "Retry", Effect: "The run gets a new set of attempts. Its finished steps keep their results.", Final: true, done: "Retrying the run.", page: runPage,
			do: named(func(r *runner.Runner, ctx context.Context, id string) error { return r.Retry(ctx, id) }),
		},
		"signal": {
			Verb: "Send a signal to", Effect: "The signal stays with the run until it waits for one of that name. A value of the wrong type fails the run.", Final: true,
			Fields: []field{{Name: "signal", Label: "Signal", Type: "text", Required: true}, {Name: "value", Label: "Value, as JSON", Type: "json"}},
			done:   "Sent the signal.", page: runPage, do: signal,
			prepare: func(_ context.Context, _ *dashboard, c *confirmation) error {
				c.Hidden.Set("once", rand.Text()) // A double click then sends one signal.
				return nil
			},
		},
		"pause-job": {
			Verb: "Pause the job", Effect: "No attempt of the job begins until it is resumed. Those under way go on.", Fields: note,
			done: "Paused the job.", page: jobPage, do: onKnownJob(noted((*runner.Runner).PauseJob)),
		},
		"resume-job": {
			Verb: "Resume the job", Effect: "The job's runs go on.", done: "Resumed the job.", page: jobPage,
			do: onKnownJob(named((*runner.Runner).ResumeJob)),
		},
		"cancel-all": {
			Verb: "Cancel", Effect: "These runs and their children stop, and their compensations run.", Final: true, done: "Runs asked to stop: #.", page: listPage,
			prepare: countAmong(runner.StatePending, runner.StateRunning, runner.StateWaiting),
			do: func(ctx context.Context, d *dashboard, form url.Values) (int, error) {
				filter, err := confirmedFilter(form)
				if err != nil {
					return 0, err
				}
				return d.runner.CancelMany(ctx, filter)
			},
		},
		"retry-all": {
			Verb: "Retry", Effect: "These runs get new attempts, except those whose compensations have begun or that would overlap.", Final: true,
			done: "Runs retried: #.", page: listPage, prepare: countAmong(runner.StateFailed, runner.StateCancelled),
			do: func(ctx context.Context, d *dashboard, form url.Values) (int, error) {
				filter, err := confirmedFilter(form)
				if err != nil {
					return 0, err
				}
				return d.runner.RetryMany(ctx, filter)
			},
		},
		"revoke": {
			Verb: "Revoke", Effect: "The claim's owner loses it at its next renewal. The lock moves on once the claim is released or lapses.", Final: true,
			done: "Revoked the claim.", page: at("locks?prefix="), do: revoke,
			prepare: func(_ context.Context, _ *dashboard, c *confirmation) error {
				c.Target = fmt.Sprintf("token %s of %s", c.Hidden.Get("token"), c.Target)
				return nil
			},
		},
	}
}

func named(call func(*runner.Runner, context.Context, string) error) actionFunc {
	return func(ctx context.Context, d *dashboard, form url.Values) (int, error) {
		return 1, call(d.runner, ctx, form.Get("name"))
	}
}

func noted(call func(*runner.Runner, context.Context, string, string) error) actionFunc {
	return func(ctx context.Context, d *dashboard, form url.Values) (int, error) {
		return 1, call(d.runner, ctx, form.Get("name"), form.Get("note"))
	}
}

// onKnownJob refuses a name that no node, pause or run has. The runner would take it, and stop nothing.
func onKnownJob(do actionFunc) actionFunc {
	return func(ctx context.Context, d *dashboard, form url.Values) (int, error) {
		name := form.Get("name")
		jobs, err := d.runner.ListJobs(ctx)
		if err != nil {
			return 0, err
		}
		if !slices.ContainsFunc(jobs, func(j runner.JobInfo) bool { return j.Name == name }) {
			found, err := d.runner.ListRuns(ctx, runner.RunFilter{Job: name, Limit: 1})
			if err != nil || len(found.Runs) == 0 {
				return 0, cmp.Or(err, error(&refusal{http.StatusNotFound, "No such job", fmt.Sprintf("No replica has the job %.140q, and it has no runs.", name)}))
			}
		}
		return do(ctx, d, form)
	}
}

func backfill(ctx context.Context, d *dashboard, form url.Values) (int, error) {
	s, err := d.runner.DescribeSchedule(ctx, form.Get("name"))
	if err != nil {
		return 0, err
	}
	zone, err := cron.LoadLocation(s.Zone)
	if err != nil {
		return 0, err
	}
	const layout = "2006-01-02T15:04"
	from, badFrom := time.ParseInLocation(layout, form.Get("from"), zone)
	through, badThrough := time.ParseInLocation(layout, form.Get("through"), zone)
	if badFrom != nil || badThrough != nil {
		return 0, badRequest("Give from and through as times, such as 2027-01-31T09:00.")
	}
	return d.runner.Backfill(ctx, s.Name, from, through)
}

func signal(ctx context.Context, d *dashboard, form url.Values) (int, error) {
	var value json.RawMessage
	if err := json.Unmarshal([]byte(cmp.Or(strings.TrimSpace(form.Get("value")), "null")), &value); err != nil {
		return 0, badRequest(fmt.Sprintf("The value is not JSON: %v. Text needs double quotes.", err))
	}
	// After Back, a browser may send the same form with another signal in it.
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", cmp.Or(form.Get("once"), rand.Text()), form.Get("signal"), value))
	once := runner.WithSignalKey(hex.EncodeToString(sum[:16]))
	return 1, runner.Signal[json.RawMessage](form.Get("signal")).Send(ctx, d.runner, form.Get("name"), value, once)
}

func revoke(ctx context.Context, d *dashboard, form url.Values) (int, error) {
	token, err := strconv.ParseInt(form.Get("token"), 10, 64)
	switch {
	case d.locks == nil:
		return 0, badRequest("This dashboard has no locks.")
	case err != nil:
		return 0, badRequest("The token must be a claim's fence token.")
	}
	return 1, d.locks.Revoke(ctx, form.Get("name"), token)
}

// countAmong tells how many of a search's runs are in the states, and pins the search to this moment, so
// that a run which is created while the visitor thinks is left alone.
func countAmong(states ...runner.State) func(context.Context, *dashboard, *confirmation) error {
	return func(ctx context.Context, d *dashboard, c *confirmation) error {
		now, search := time.Now(), searchOf(c.Hidden)
		if len(search) == 0 {
			return badRequest(emptySearch)
		}
		filter, err := filterOf(search, now)
		if err != nil {
			return err
		}
		if len(filter.States) == 0 {
			filter.States = states
		}
		nothing := &refusal{http.StatusConflict, "Nothing to do", fmt.Sprintf("No run of this filter is %s.", anyOf(states))}
		// The times of runs are the database's, so the newest run gives this moment.
		newest, err := d.runner.ListRuns(ctx, runner.RunFilter{Limit: 1})
		if err != nil || len(newest.Runs) == 0 || !slices.Contains(states, filter.States[0]) {
			return cmp.Or(err, error(nothing))
		}
		filter.Until, filter.Limit = newest.Runs[0].CreatedAt.Add(time.Millisecond), maxCounted
		found, err := d.scan(ctx, filter)
		if err != nil || len(found.Runs) == 0 && found.Next == "" {
			return cmp.Or(err, error(nothing))
		}
		c.Hidden.Set("at", now.Format(time.RFC3339Nano))
		c.Hidden.Set("until", filter.Until.Format(time.RFC3339Nano))
		count := number(len(found.Runs))
		if found.Next != "" {
			count += " or more"
		}
		c.Target = fmt.Sprintf("the %s runs with %s", anyOf(filter.States), describeSearch(search))
		c.Effect = fmt.Sprintf("Runs that match: %s. %s", count, c.Effect)
		return nil
	}
}

func anyOf(states []runner.State) string {
	var text string
	for i, state := range states {
		if i > 0 && i == len(states)-1 {
			text += " or "
		} else if i > 0 {
			text += ", "
		}
		text += string(state)
	}
	return text
}

const emptySearch = "The filter is empty, and would select every run. Choose a job or a state at least."

func confirmedFilter(form url.Values) (runner.RunFilter, error) {
	at, badAt := time.Parse(time.RFC3339Nano, form.Get("at"))
	until, badUntil := time.Parse(time.RFC3339Nano, form.Get("until"))
	search := searchOf(form)
	switch {
	case len(search) == 0:
		return runner.RunFilter{}, badRequest(emptySearch)
	case badAt != nil || badUntil != nil:
		return runner.RunFilter{}, badRequest("An action on many runs must come from the page that confirms it.")
	}
	filter, err := filterOf(search, at)
	filter.Until = until
	return filter, err
}
