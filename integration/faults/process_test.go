//go:build unix

package faults

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tenure/tenure/integration/faults/history"
)

// skew is how far the wall clocks of some clients are off.
const skew = 3 * time.Minute

// A spec says how to start a client.
type spec struct {
	uri       string
	ttl       time.Duration
	skew      time.Duration
	seed      uint64
	workloads string
	flaw      string
	released  bool // it is the first release's client
	flags     []string
}

// A process is one life of a client.
type process struct {
	spec
	name   string
	record *record
	cmd    *exec.Cmd
	input  io.Writer
	killed atomic.Bool
	done   chan struct{}
}

// start starts a client, and waits until it has connected.
func (r *record) start(name string, s spec) *process {
	t := r.t
	t.Helper()
	build := clientProgram
	if s.released {
		build = releasedProgram
		s.uri += "&appName=" + releasedApp
		r.releasedClients.Store(name, true)
	}
	program, err := build()
	must(t, err)
	cmd := exec.Command(program, "-name", name, "-uri", s.uri, "-ttl", s.ttl.String(),
		"-seed", strconv.FormatUint(s.seed, 10), "-workloads", s.workloads, "-flaw", s.flaw)
	cmd.Args = append(cmd.Args, s.flags...)
	cmd.Env = append(os.Environ(), "TENURE_CLOCK_SKEW="+seconds(s.skew))
	// If the test dies, the kernel hangs up on a process group that it left frozen.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	log, err := os.Create(filepath.Join(r.dir, name+".log"))
	must(t, err)
	defer log.Close()
	cmd.Stderr = log
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)

	mark, before := r.mark(), time.Now()
	must(t, cmd.Start())
	p := &process{spec: s, name: name, record: r, cmd: cmd, input: input, done: make(chan struct{})}
	go p.collect(output)
	t.Cleanup(p.kill)
	p.checkClock(mark, before)
	return p
}

func seconds(d time.Duration) string { return strconv.Itoa(int(d.Seconds())) }

func (p *process) collect(output io.Reader) {
	defer close(p.done)
	for lines := json.NewDecoder(output); ; {
		var e history.Event
		if lines.Decode(&e) != nil {
			break
		}
		p.record.add(e)
	}
	if err := p.cmd.Wait(); !p.killed.Load() {
		p.record.t.Errorf("client %s ended by itself: %v", p.name, err)
	}
}

// checkClock proves that the client's wall clock is off by its skew.
func (p *process) checkClock(mark int, before time.Time) {
	p.record.t.Helper()
	reading := p.await(mark, history.Clock).Time
	if actual := reading.Add(-p.skew); actual.Before(before.Add(-time.Second)) || actual.After(time.Now().Add(time.Second)) {
		p.record.t.Fatalf("the clock of client %s reads %v at %v, and should be off by %v", p.name, reading, time.Now(), p.skew)
	}
}

// setSkew makes the client's wall clock jump.
func (p *process) setSkew(d time.Duration) {
	before := time.Now()
	p.skew = d
	p.checkClock(p.tell("skew "+seconds(d)), before)
}

// await returns the client's first event of a kind from a mark on.
func (p *process) await(mark int, kind history.Kind) history.Event {
	p.record.t.Helper()
	e, ok := p.record.scan(mark, func(e history.Event) bool { return e.Client == p.name && e.Kind == kind })
	if !ok {
		p.record.t.Fatalf("client %s has no %q event after %v", p.name, kind, patience)
	}
	return e
}

// tell waits until the client has obeyed a command, and returns the mark from before it.
func (p *process) tell(command string) int {
	p.record.t.Helper()
	mark := p.record.mark()
	_, err := fmt.Fprintln(p.input, command)
	must(p.record.t, err)
	p.await(mark, history.Ack)
	return mark
}

func (p *process) acquire()               { p.await(p.tell("acquire"), history.Grant) }
func (p *process) release() history.Event { return p.await(p.tell("release"), history.Release) }

func (p *process) signal(s syscall.Signal) { must(p.record.t, p.cmd.Process.Signal(s)) }

func (p *process) kill() { p.end(syscall.SIGKILL) }

func (p *process) end(s syscall.Signal) {
	p.killed.Store(true)
	_ = p.cmd.Process.Signal(s) // It fails only if the process is gone already.
	<-p.done
}
