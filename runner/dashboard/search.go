package dashboard

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tenure/tenure/runner"
)

const (
	// maxCounted is how many runs a page reads to count them.
	maxCounted = 1000
	// maxScanned is how many it searches for those that match.
	maxScanned = 5000
)

func allStates() []runner.State {
	return []runner.State{
		runner.StatePending, runner.StateRunning, runner.StateWaiting, runner.StateSucceeded, runner.StateFailed, runner.StateCancelled,
	}
}

// searchOf returns the parameters that select runs, less the empty ones.
func searchOf(query url.Values) url.Values {
	search := url.Values{}
	for _, key := range []string{"job", "schedule", "state", "within", "ended", "prefix", "key", "label", "code", "parent"} {
		value := query.Get(key)
		if key == "prefix" || key == "code" { // The others come from links too, and a space may be part of a name.
			value = strings.TrimSpace(value)
		}
		if value != "" {
			search.Set(key, value)
		}
	}
	return search
}

func describeSearch(search url.Values) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(search)) {
		parts = append(parts, fmt.Sprintf("%s %q", key, search.Get(key)))
	}
	return strings.Join(parts, ", ")
}

func filterOf(search url.Values, now time.Time) (runner.RunFilter, error) {
	filter := runner.RunFilter{
		Job: search.Get("job"), Schedule: search.Get("schedule"), IDPrefix: search.Get("prefix"),
		Key: search.Get("key"), FailureCode: search.Get("code"), Parent: search.Get("parent"),
	}
	if state := runner.State(search.Get("state")); state != "" {
		if !slices.Contains(allStates(), state) {
			return filter, badRequest(fmt.Sprintf("The state must be one of %v.", allStates()))
		}
		filter.States = []runner.State{state}
	}
	if search.Has("label") {
		name, value, ok := strings.Cut(search.Get("label"), "=")
		if !ok {
			return filter, badRequest("Give the label as name=value.")
		}
		filter.Labels = map[string]string{name: value}
	}
	for key, since := range map[string]*time.Time{"within": &filter.Since, "ended": &filter.EndedSince} {
		if !search.Has(key) {
			continue
		}
		d, err := time.ParseDuration(search.Get(key))
		if err != nil || d <= 0 {
			return filter, badRequest("Give " + key + " as a length of time, such as 90m or 24h.")
		}
		*since = now.Add(-d)
	}
	return filter, nil
}

// nearest returns the name that is most like a mistyped one, or "" if none is much like it.
func nearest(typed string, names []string) string {
	const longestName = 512
	if len(typed) > longestName {
		return ""
	}
	best, distance := "", len(typed)/3+1
	for _, name := range names {
		if d := editDistance([]rune(typed), []rune(name)); d < distance {
			best, distance = name, d
		}
	}
	return best
}

// editDistance is Levenshtein's. A module for it would end up in every user's go.sum.
func editDistance(a, b []rune) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i, x := range a {
		diagonal := row[0]
		row[0] = i + 1
		for j, y := range b {
			if x != y {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
