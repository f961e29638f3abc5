package dashboard

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/tenure/tenure/runner"
)

const runsPerPage = 50

type runs struct {
	Search url.Values
	// CancelAll and RetryAll are the addresses of those actions, where they are offered.
	CancelAll, RetryAll string
	Control             bool

	Jobs    []string
	Tabs    []stateTab
	Periods []period

	Schedule *schedule
	Runs     []runner.RunInfo
	// Stopped says that the search has read all that one page may, and has not filled it.
	Stopped bool
	// Nearest is a job that is spelt almost as the one that found nothing.
	Nearest string
	Pager   pager
}

func (v runs) subject() string { return describeSearch(v.Search) }

// Narrowed reports whether the search uses a field that the form otherwise folds away. A schedule
// that exists has a card of its own, which the open form would push off a phone's screen.
func (v runs) Narrowed() bool {
	return v.Search.Has("schedule") && v.Schedule == nil || slices.ContainsFunc([]string{"within", "ended", "key", "label", "code", "parent"}, v.Search.Has)
}

// A stateTab leads to the same search in another state.
type stateTab struct {
	Name, Link string
	Current    bool
}

func tabsOf(search url.Values) (tabs []stateTab) {
	for _, state := range append([]runner.State{""}, allStates()...) {
		other := maps.Clone(search)
		other.Set("state", string(state))
		tabs = append(tabs, stateTab{cmp.Or(string(state), "all"), "runs?" + searchOf(other).Encode(), string(state) == search.Get("state")})
	}
	return tabs
}

type period struct{ Value, Label string }

// periodsWith adds those of an address to the usual ones, so that the form agrees with the list.
func periodsWith(chosen ...string) []period {
	periods := []period{{"1h", "Last hour"}, {"24h", "Last 24 hours"}, {"168h", "Last 7 days"}}
	for _, value := range chosen {
		if value != "" && !slices.ContainsFunc(periods, func(p period) bool { return p.Value == value }) {
			periods = append(periods, period{value, "Last " + value})
		}
	}
	return periods
}

func (d *dashboard) runs(ctx context.Context, at visit) (runs, error) {
	search := searchOf(at.query)
	v := runs{Search: search, Control: at.denied == nil, Tabs: tabsOf(search), Periods: periodsWith(search.Get("within"), search.Get("ended"))}
	filter, err := filterOf(search, time.Now())
	if err != nil {
		return v, err
	}
	filter.Limit, filter.Cursor = runsPerPage, at.query.Get("after")

	nodes, err := d.runner.Nodes(ctx)
	if err != nil {
		return v, err
	}
	for _, node := range nodes {
		v.Jobs = append(v.Jobs, node.Jobs...)
	}
	slices.Sort(v.Jobs)
	v.Jobs = slices.Compact(v.Jobs)

	found, err := d.scan(ctx, filter)
	if err != nil {
		return v, err
	}
	v.Runs, v.Pager = found.Runs, pagerOf("runs", at.query, found.Next)
	v.Stopped = found.Next != "" && len(found.Runs) < runsPerPage
	if state := runner.State(search.Get("state")); v.Control && len(search) > 0 && (len(v.Runs) > 0 || v.Stopped) && state != runner.StateSucceeded {
		retriable := state == runner.StateFailed || state == runner.StateCancelled
		if !retriable {
			v.CancelAll = "action?do=cancel-all&" + search.Encode()
		}
		if retriable || state == "" {
			v.RetryAll = "action?do=retry-all&" + search.Encode()
		}
	}
	if len(v.Runs) == 0 && !slices.Contains(v.Jobs, filter.Job) {
		v.Nearest = nearest(filter.Job, v.Jobs)
	}
	if filter.Schedule == "" {
		return v, nil
	}
	info, err := d.runner.DescribeSchedule(ctx, filter.Schedule)
	if errors.Is(err, runner.ErrNotFound) {
		return v, nil // Runs outlast their schedule.
	} else if err != nil {
		return v, err
	}
	v.Schedule = new(scheduleOf(info))
	return v, nil
}
