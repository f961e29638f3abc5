package mongod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// glibcTunables is glibc's default. The official image sets the opposite, as MongoDB's manual
// advises for speed, and with that MongoDB 8 refuses to start on Linux 6.19 and later.
const glibcTunables = "GLIBC_TUNABLES=glibc.pthread.rseq=1"

// A Member is one process of a [Server]. Its methods are safe for concurrent use.
type Member struct {
	server  *Server
	name    string
	program string // mongod or mongos
	port    int
	set     string // its replica set, if any
	args    []string
	secured bool // it demands a login

	mu      sync.Mutex
	process *process
}

// Addr returns the member's host:port.
func (m *Member) Addr() string { return "127.0.0.1:" + strconv.Itoa(m.port) }

// URI returns a connection string for this member alone.
func (m *Member) URI() string {
	return m.server.uri([]*Member{m}, "", url.Values{"directConnection": {"true"}})
}

// PID returns the member's process id, or 0 if it is down or in a container.
func (m *Member) PID() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.running() || m.server.inDocker() {
		return 0
	}
	return m.process.Pid
}

// LogFile returns the path of the member's log, which [Server.Stop] removes.
func (m *Member) LogFile() string { return filepath.Join(m.server.folder.path, m.name+".log") }

// Kill ends the member with SIGKILL, if it is running, and waits until it is gone.
func (m *Member) Kill() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.kill()
}

// Freeze stops the member with SIGSTOP. Its connections stay open, and silent.
func (m *Member) Freeze() error { return m.setFrozen(true, "STOP") }

// Thaw lets a frozen member continue.
func (m *Member) Thaw() error { return m.setFrozen(false, "CONT") }

// Restart kills the member if it is running, and starts it on the same data
// and port. It returns when the member listens, which is before any election.
func (m *Member) Restart(ctx context.Context) error { return m.launch(ctx, m.args) }

// StepDown makes the member, which must be the primary, hand over to a
// secondary that has caught up. It may stand again after five seconds.
func (m *Member) StepDown(ctx context.Context) error {
	_, err := m.Command(ctx, bson.D{{Key: "replSetStepDown", Value: 5}, {Key: "secondaryCatchUpPeriodSecs", Value: 4}})
	return err
}

// Command runs command on the member's admin database, on a new connection.
func (m *Member) Command(ctx context.Context, command bson.D) (bson.Raw, error) {
	opts := options.Client().ApplyURI(m.URI()).SetServerMonitoringMode(options.ServerMonitoringModePoll)
	if !m.secured {
		opts.Auth = nil
	}
	client, err := mongo.Connect(opts)
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	reply, err := client.Database("admin").RunCommand(ctx, command).Raw()
	if err != nil {
		return nil, fmt.Errorf("%s on %s: %w", command[0].Key, m.Addr(), err)
	}
	return reply, nil
}

func (m *Member) running() bool { return m.process != nil && !m.process.exited() }

func (m *Member) kill() error {
	if !m.running() {
		return nil
	}
	var err error
	if m.server.inDocker() {
		err = m.signalContainer("KILL")
	} else {
		err = m.process.Kill()
	}
	if err != nil && !errors.Is(err, os.ErrProcessDone) && !m.process.exited() {
		return fmt.Errorf("kill %s: %w", m.Addr(), err)
	}
	<-m.process.done
	return nil
}

func (m *Member) setFrozen(frozen bool, signal string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !m.running():
		return fmt.Errorf("send SIG%s to %s: it is not running", signal, m.Addr())
	case m.server.inDocker():
		return m.signalContainer(signal)
	}
	return m.process.setFrozen(frozen)
}

// placeArgs are the arguments that differ between a container and this machine.
func (m *Member) placeArgs(bind, data, keyFile string) []string {
	args := []string{"--bind_ip=" + bind, "--port=" + strconv.Itoa(m.port)}
	if m.program == "mongod" {
		args = append(args, "--dbpath="+data)
	}
	if m.secured {
		args = append(args, "--auth", "--keyFile="+keyFile)
	}
	return args
}

func (m *Member) localCommand(args []string) (*exec.Cmd, error) {
	s := m.server
	data := filepath.Join(s.folder.path, m.name)
	if err := os.MkdirAll(data, 0o700); err != nil {
		return nil, err
	}
	args = append(m.placeArgs("127.0.0.1", data, s.keyFile()), args...)
	if runtime.GOOS != "windows" {
		args = append(args, "--nounixsocket")
	}
	cmd := exec.Command(beside(s.source.Path, m.program), args...)
	cmd.Env = append(cmd.Environ(), glibcTunables)
	return cmd, nil
}

// launch replaces the member's process with a new one, and waits until it listens.
func (m *Member) launch(ctx context.Context, args []string) error {
	log, err := os.OpenFile(m.LogFile(), os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	p, offset, err := m.replaceProcess(ctx, args, log)
	if err != nil {
		return fmt.Errorf("start %s: %w", m.program, err)
	}

	// The log is asked and not the port, on which a stranger may be listening.
	return poll(ctx, m.program+" to listen on "+m.Addr(), func() (bool, error) {
		exited := p.exited()
		written, err := io.ReadAll(io.NewSectionReader(log, offset, math.MaxInt32))
		if err != nil {
			return false, err
		}
		text := string(written)
		switch {
		case !exited:
			return strings.Contains(text, `"Waiting for connections"`), nil
		case strings.Contains(text, "Address already in use"):
			return false, errPortTaken
		}
		return false, fmt.Errorf("it exited (%s):\n%s", exitReason(p.err), complaints(text))
	})
}

// replaceProcess also returns the offset at which the new process's log begins.
func (m *Member) replaceProcess(ctx context.Context, args []string, log *os.File) (*process, int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.server.stopped.Load() {
		return nil, 0, errors.New("the server is stopped")
	}
	if err := m.kill(); err != nil {
		return nil, 0, err
	}
	offset, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, 0, err
	}
	var cmd *exec.Cmd
	if m.server.inDocker() {
		cmd, err = m.containerCommand(ctx, args)
	} else {
		cmd, err = m.localCommand(args)
	}
	if err != nil {
		return nil, 0, err
	}
	cmd.Stdout, cmd.Stderr = log, log
	p, err := m.server.guard.start(cmd)
	if err != nil {
		return nil, 0, err
	}
	m.process = p
	return p, offset, nil
}

func exitReason(err error) string {
	if err == nil {
		return "by itself"
	}
	return err.Error()
}

// complaints returns the end of a log, less its informational entries.
func complaints(log string) string {
	var kept strings.Builder
	for line := range strings.Lines(log) {
		if !strings.Contains(line, `"s":"I"`) {
			kept.WriteString(line)
		}
	}
	return lastLines(kept.String(), 5)
}

// poll calls check until it reports true or an error, for at most two minutes.
func poll(ctx context.Context, what string, check func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		done, err := check()
		if err != nil {
			return fmt.Errorf("wait for %s: %w", what, err)
		}
		if done {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w", what, context.Cause(ctx))
		case <-time.After(50 * time.Millisecond):
		}
	}
}
