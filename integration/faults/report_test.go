//go:build unix

package faults

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/integration/faults/history"
)

var totals = flag.String("totals", "", "a file to which TestRound adds its figures, to report on all rounds in it")

// figures are what one round has counted.
type figures struct {
	Flags      string
	Elapsed    time.Duration
	Struck     map[string]int             // by fault
	Recoveries map[string][]time.Duration // by fault, or under several
	Operations map[string]int             // by workload
	Lost       int                        // leases, while held
	Fenced     int                        // writes
	Failed     bool
}

// several stands for faults that struck together, whose recovery is no one fault's.
const several = "several"

func newFigures() *figures {
	flags := []string{fmt.Sprint("-seed=", *seed)}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") && !slices.Contains([]string{"seed", "duration", "faults", "keep", "totals"}, f.Name) {
			flags = append(flags, strings.TrimSuffix(fmt.Sprintf("-%s=%s", f.Name, f.Value), "=true"))
		}
	})
	return &figures{Flags: strings.Join(flags, " "), Struck: map[string]int{}, Recoveries: map[string][]time.Duration{}}
}

func (f *figures) add(strikes []strike, recovery, elapsed time.Duration) {
	for _, s := range strikes {
		f.Struck[s.id]++
	}
	key := several
	if len(strikes) == 1 {
		key = strikes[0].id
	}
	f.Recoveries[key], f.Elapsed = append(f.Recoveries[key], recovery), elapsed
}

func (f *figures) faults() int { return sum(f.Struck) }

func sum(counts map[string]int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

// report completes the figures, and prints them with those of the earlier rounds in -totals.
func (r *round) report(f *figures) {
	events := r.all()
	f.Operations, f.Failed = history.Operations(events), r.t.Failed()
	for _, e := range events {
		if e.Kind == history.Release && !e.Valid {
			f.Lost++
		} else if e.Kind == history.Refused {
			f.Fenced++
		}
	}
	rounds := []*figures{f}
	if *totals != "" {
		var err error
		rounds, err = addToFile(*totals, f)
		must(r.t, err)
	}
	if testing.Verbose() {
		fmt.Print(tables(rounds))
	}
}

func addToFile(path string, f *figures) (rounds []*figures, _ error) {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &rounds)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the earlier rounds from %s: %w", path, err)
	}
	rounds = append(rounds, f)
	if text, err = json.Marshal(rounds); err != nil {
		return nil, err
	}
	return rounds, os.WriteFile(path, text, 0o600)
}

// tables makes the tables of docs/faults.md.
func tables(rounds []*figures) string {
	var b strings.Builder
	row := func(name string, f *figures) {
		verdict := "no violation"
		if f.Failed {
			verdict = "FAILED"
		}
		fmt.Fprintf(&b, "| %s | %v | %d | %d | %d | %d | %s |\n", name, f.Elapsed.Round(time.Second), f.faults(), sum(f.Operations), f.Lost, f.Fenced, verdict)
	}
	b.WriteString("\n| round | time | faults | operations | leases lost while held | writes fenced | verdict |\n| --- | ---: | ---: | ---: | ---: | ---: | --- |\n")
	all := &figures{Struck: map[string]int{}, Recoveries: map[string][]time.Duration{}, Operations: map[string]int{}}
	for _, f := range rounds {
		row("`"+f.Flags+"`", f)
		all.merge(f)
	}
	if len(rounds) > 1 {
		row("total", all)
	}

	b.WriteString("\n| fault | struck | recoveries timed | median | worst |\n| --- | ---: | ---: | ---: | ---: |\n")
	for _, f := range allFaults() {
		if n := all.Struck[f.id]; n > 0 {
			fmt.Fprintf(&b, "| %s | %d | %s |\n", f.title, n, recoveryCells(all.Recoveries[f.id]))
		}
	}
	if times := all.Recoveries[several]; len(times) > 0 {
		fmt.Fprintf(&b, "| several of these at once | | %s |\n", recoveryCells(times))
	}

	b.WriteString("\n| workload | operations |\n| --- | ---: |\n")
	for _, workload := range slices.Sorted(maps.Keys(all.Operations)) {
		fmt.Fprintf(&b, "| %s | %d |\n", workload, all.Operations[workload])
	}
	return b.String() + "\n"
}

func (f *figures) merge(other *figures) {
	f.Elapsed += other.Elapsed
	f.Lost += other.Lost
	f.Fenced += other.Fenced
	f.Failed = f.Failed || other.Failed
	for id, n := range other.Struck {
		f.Struck[id] += n
	}
	for id, times := range other.Recoveries {
		f.Recoveries[id] = append(f.Recoveries[id], times...)
	}
	for workload, n := range other.Operations {
		f.Operations[workload] += n
	}
}

func recoveryCells(times []time.Duration) string {
	n := len(times)
	if n == 0 {
		return "0 | |"
	}
	slices.Sort(times)
	return fmt.Sprintf("%d | %.1f s | %.1f s", n, (times[(n-1)/2]+times[n/2]).Seconds()/2, times[n-1].Seconds())
}

func TestTotalsCountEachFaultOnceAndHideNoFailedRound(t *testing.T) {
	t.Parallel()
	kill, drop := strike{fault: commonFaults()[0]}, strike{fault: commonFaults()[2]}
	first, second := newFigures(), newFigures()
	first.add([]strike{kill}, 3*time.Second, time.Minute)
	first.Operations, first.Failed = map[string]int{"runs": 10}, true
	second.add([]strike{kill, drop}, 9*time.Second, time.Minute)
	second.Operations = map[string]int{"runs": 5, "ticks": 2}

	path := filepath.Join(t.TempDir(), "totals.json")
	_, err := addToFile(path, first)
	must(t, err)
	rounds, err := addToFile(path, second)
	must(t, err)
	got := tables(rounds)
	for _, want := range []string{
		"| total | 2m0s | 3 | 17 | 0 | 0 | FAILED |",
		"| SIGKILL of a client | 2 | 1 | 3.0 s | 3.0 s |",
		"| several of these at once | | 1 | 9.0 s | 9.0 s |",
		"| runs | 15 |",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the tables lack %q:%s", want, got)
		}
	}
}
