// Command bench measures Tenure against its peers on this machine, and prints
// Markdown tables. It needs Linux. docs/benchmarks.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

// etcdMember, as the first argument, turns this program into an etcd server.
const etcdMember = "etcd-member"

func main() {
	if len(os.Args) > 1 && os.Args[1] == etcdMember {
		etcdmain.Main(os.Args[1:])
		return
	}
	log.SetFlags(log.Ltime)

	s := settings{rows: regexp.MustCompile(""), systems: regexp.MustCompile("")}
	flag.TextVar(s.rows, "rows", s.rows, "run the rows that match this `regexp`")
	flag.TextVar(s.systems, "systems", s.systems, "run the systems that match this `regexp`, such as ^ours$")
	flag.IntVar(&s.reps, "reps", 3, "measurements of each system in a row")
	flag.IntVar(&s.workers, "workers", 2000, "runs that Tenure and River may execute at once")
	flag.DurationVar(&s.hold, "hold", 5*time.Minute, "how long the leases row holds its leases")
	flag.Float64Var(&s.size, "size", 1, "multiplies the numbers of leases, runs and schedules, and the sizes in the scale rows")
	flag.StringVar(&s.profiles, "cpuprofile", "", "write a CPU profile of each of our measurements into this `folder`")
	seconds := flag.Float64("seconds", 2, "length of a timed measurement; three times this in the contended row")
	flag.Parse()
	s.window = time.Duration(*seconds * float64(time.Second))
	if flag.NArg() > 0 || s.reps < 1 || s.workers < 1 || s.window <= 0 || s.size <= 0 || s.hold < 0 {
		log.Fatal("bench takes flags only, and their numbers must be positive: see -help")
	}
	if err := run(s); err != nil {
		log.Fatal(err)
	}
}

func run(s settings) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var selected []row
	var names []string
	for _, r := range rows(s) {
		names = append(names, r.name)
		r.entries = slices.DeleteFunc(r.entries, func(e entry) bool { return !s.systems.MatchString(e.system) })
		if s.rows.MatchString(r.name) && len(r.entries) > 0 {
			selected = append(selected, r)
		}
	}
	if len(selected) == 0 {
		return fmt.Errorf("-rows and -systems select nothing; the rows are %s", strings.Join(names, ", "))
	}

	host := &host{versions: map[string]bool{}}
	defer host.stop()
	began := time.Now()
	var failures []error
	var verdicts []string
	fmt.Print("| row | system | figure | median | min to max | ours / this |\n| --- | --- | --- | ---: | ---: | ---: |\n")
	for _, r := range selected {
		got, err := s.runRow(ctx, host, r)
		failures = append(failures, err)
		got.print(r)
		verdicts = append(verdicts, got.judge(r)...)
	}
	fmt.Printf("\n| row | target | measured | |\n| --- | --- | ---: | --- |\n%s\n", strings.Join(verdicts, ""))
	printSetting(host.versions, time.Since(began))
	return errors.Join(append(failures, context.Cause(ctx))...)
}

// runRow measures the row's systems in turn. Every other round goes backwards,
// so that a drift in the machine's speed favours nobody.
func (s settings) runRow(ctx context.Context, h *host, r row) (results, error) {
	got := results{}
	var failures []error
	order := slices.Clone(r.entries)
	for rep := 1; rep <= s.reps && (rep == 1 || !r.once); rep++ {
		for _, e := range order {
			label := fmt.Sprintf("%s.%s.%d", r.name, e.system, rep)
			f, err := s.measure(ctx, h, e, label)
			switch {
			case ctx.Err() != nil:
				return got, errors.Join(failures...)
			case err != nil:
				log.Printf("%s FAILED: %v", label, err)
				failures = append(failures, fmt.Errorf("%s: %w", label, err))
				h.stop()
			default:
				log.Printf("%s %v", label, f)
				got.add(e.system, f)
			}
		}
		slices.Reverse(order)
	}
	if len(failures) > 0 {
		// The measurements that went well must not earn a "met".
		return results{}, errors.Join(failures...)
	}
	return got, nil
}

func (s settings) measure(ctx context.Context, h *host, e entry, label string) (figures, error) {
	addrs, err := h.use(ctx, e.server)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", e.server, err)
	}
	if s.profiles != "" && strings.HasPrefix(e.system, ours) {
		if err := os.MkdirAll(s.profiles, 0o755); err != nil {
			return nil, err
		}
		file, err := os.Create(filepath.Join(s.profiles, label+".pprof"))
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return nil, err
		}
		defer pprof.StopCPUProfile()
	}
	ctx, cancel := context.WithTimeout(ctx, s.hold+4*s.window+3*time.Minute)
	defer cancel()
	t := &trial{addrs: addrs}
	defer t.close()
	return e.work(ctx, t)
}
