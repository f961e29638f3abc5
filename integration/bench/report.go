package main

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

type relation string

const (
	atLeast relation = "at least"
	atMost  relation = "at most"
	under   relation = "under"
)

// A target bounds a system's median, or its ratio to that of a base system.
type target struct {
	system   string
	figure   figure
	relation relation
	bound    float64
	base     string
}

func (t target) metBy(v float64) bool {
	switch t.relation {
	case atLeast:
		return v >= t.bound
	case atMost:
		return v <= t.bound
	default:
		return v < t.bound
	}
}

// results are a row's measurements, by system.
type results map[string]map[figure][]float64

func (rs results) add(system string, f figures) {
	if rs[system] == nil {
		rs[system] = map[figure][]float64{}
	}
	for name, v := range f {
		rs[system][name] = append(rs[system][name], v)
	}
}

func (rs results) print(r row) {
	for _, name := range []figure{perSecond, p50, p99, commands, elapsed, heap, heapEach, goroutinesEach, lost} {
		for _, e := range r.entries {
			values := rs[e.system][name]
			if len(values) == 0 {
				continue
			}
			median, ratio := quantile(values, 0.5), ""
			if own := rs[e.rival()][name]; len(own) > 0 && !strings.HasPrefix(e.system, ours) {
				ratio = number(quantile(own, 0.5)/median) + "x"
			}
			fmt.Printf("| %s | %s | %s | %s | %s to %s | %s |\n", r.name, e.system, name,
				number(median), number(slices.Min(values)), number(slices.Max(values)), ratio)
		}
	}
}

// rival returns which of our entries e is compared with: a replicated one with a replicated one.
func (e entry) rival() string {
	if e.system == releaseOnThree || e.server == postgres2 {
		return oursOnThree
	}
	return ours
}

// judge returns a table line for each of the row's targets.
func (rs results) judge(r row) []string {
	var lines []string
	for _, t := range r.targets {
		goal := fmt.Sprintf("%s, %s: %s %g", t.system, t.figure, t.relation, t.bound)
		values, base, unit := rs[t.system][t.figure], []float64{1}, ""
		if t.base != "" {
			goal, base, unit = goal+"x "+t.base, rs[t.base][t.figure], "x"
		}
		measured, verdict := "", "not measured"
		if len(values) > 0 && len(base) > 0 {
			v := quantile(values, 0.5) / quantile(base, 0.5)
			measured, verdict = number(v)+unit, "**missed**"
			if v >= 0 && t.metBy(v) { // A heap that shrank is noise.
				verdict = "met"
			}
		}
		lines = append(lines, fmt.Sprintf("| %s | %s | %s | %s |\n", r.name, goal, measured, verdict))
	}
	return lines
}

func printSetting(servers map[string]bool, took time.Duration) {
	fmt.Printf("- Machine: %d cores of %s, %s of memory, Linux %s, %s.\n", runtime.NumCPU(),
		firstMatch("/proc/cpuinfo", `model name\s*: (.*)`), firstMatch("/proc/meminfo", `MemTotal:\s*(.*)`),
		firstMatch("/proc/sys/kernel/osrelease", `(.+)`), runtime.Version())
	fmt.Printf("- Servers: %s.\n", strings.Join(slices.Sorted(maps.Keys(servers)), ", "))
	if info, ok := debug.ReadBuildInfo(); ok {
		client := regexp.MustCompile(`(mongo-driver/v2|etcd/client/v3|redsync/v4|go-redis/v9|dbos-transact-golang|/river|pgx/v5)$`)
		var clients []string
		for _, dep := range info.Deps {
			if client.MatchString(dep.Path) {
				clients = append(clients, dep.Path+" "+dep.Version)
			}
		}
		fmt.Printf("- Clients: %s.\n", strings.Join(clients, ", "))
	}
	fmt.Printf("- Flags: %q. It took %s.\n", os.Args[1:], took.Round(time.Second))
}

func firstMatch(file, pattern string) string {
	text, _ := os.ReadFile(file)
	if m := regexp.MustCompile(pattern).FindSubmatch(text); m != nil {
		return string(m[1])
	}
	return "unknown"
}
