//go:build unix

package mongod_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
)

// A machine is an empty home folder, and a PATH with only stand-in programs.
type machine struct {
	t    *testing.T
	home string
	env  []string
}

// installer stands in for micromamba. It notes its arguments, and stalls half
// way for as long as the file "stall" exists.
const installer = `
echo "$*" >>"$HOME/calls"
mkdir -p "$5/bin"
echo half >>"$5/bin/mongod"
: >"$HOME/installing"
while [ -e "$HOME/stall" ]; do sleep 0.05; done
echo whole >>"$5/bin/mongod"
`

func newMachine(t *testing.T, programs map[string]string) *machine {
	t.Helper()
	home := t.TempDir()
	for _, tool := range []string{"mkdir", "sleep"} {
		path, err := exec.LookPath(tool)
		check(t, err)
		check(t, os.Symlink(path, filepath.Join(home, tool)))
	}
	for name, script := range programs {
		// A shell writes the program: a file that this process had open for
		// writing could be busy in a parallel test's fork.
		write := exec.Command("/bin/sh", "-c", `cat >"$0" && chmod +x "$0"`, filepath.Join(home, name))
		write.Stdin = strings.NewReader("#!/bin/sh\n" + script)
		check(t, write.Run())
	}
	return &machine{t: t, home: home, env: []string{"HOME=" + home, "PATH=" + home}}
}

func (m *machine) find(version string) *child { return startChild(m.t, "find", version, m.env) }

func (m *machine) file(name string) string { return filepath.Join(m.home, name) }

func (m *machine) read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

// stall starts an install, and returns when it is half done.
func (m *machine) stall() *child {
	check(m.t, os.WriteFile(m.file("stall"), nil, 0o600))
	c := m.find("")
	mongotest.Eventually(m.t, "the install to begin", func() bool {
		_, err := os.Stat(m.file("installing"))
		return err == nil
	})
	return c
}

// wantWhole checks that c finds a mongod that exactly one installer wrote.
func (m *machine) wantWhole(c *child) {
	m.t.Helper()
	output := c.output(m.t)
	_, path, _ := strings.Cut(output, "found ")
	if got, want := m.read(strings.TrimSpace(path)), "half\nwhole\n"; got != want {
		m.t.Errorf("mongod holds %q, want %q; the output was:\n%s", got, want, output)
	}
}

func (c *child) output(t *testing.T) string {
	t.Helper()
	var all strings.Builder
	for {
		line := mongotest.Receive(t, "the process to end", c.lines)
		if line == "" {
			return all.String()
		}
		all.WriteString(line + "\n")
	}
}

func TestSourcesAreTriedInOrder(t *testing.T) {
	t.Parallel()
	const (
		mongod5  = "echo db version v5.0.3"
		mongod7  = "echo db version v7.0.34"
		engine   = "exit 0"
		noEngine = "echo cannot connect >&2; exit 1"
	)
	all := map[string]string{"mongod": mongod7, "docker": engine, "micromamba": installer}
	for name, tc := range map[string]struct {
		programs        map[string]string
		version, forced string
		want            []string // with ~ for the home folder
	}{
		"PATH first":        {programs: all, want: []string{"found ~/mongod"}},
		"another version":   {programs: all, version: "8.3", want: []string{"found mongo:8.3"}},
		"too old":           {programs: map[string]string{"mongod": mongod5, "docker": engine}, want: []string{"found mongo:8.0"}},
		"a client alone":    {programs: map[string]string{"docker": noEngine, "conda": installer}, want: []string{"installing MongoDB 8.0", "with=conda", "/tenure/mongodb-8.0/bin/mongod"}},
		"forced to Docker":  {programs: all, forced: "docker", want: []string{"found mongo:8.0"}},
		"forced to conda":   {programs: all, forced: "conda", version: "6.0", want: []string{"/tenure/mongodb-6.0/bin/mongod"}},
		"forced to nothing": {programs: all, forced: "brew", want: []string{`is "brew"`, "path, docker or conda"}},
		"a failed install":  {programs: map[string]string{"mamba": "echo no network; exit 1"}, want: []string{"with ~/mamba", "no network"}},
		"nothing": {programs: map[string]string{"mongod": mongod5, "docker": noEngine}, want: []string{
			"is MongoDB 5.0, older than 6.0", "cannot connect", "put mongod on PATH", "start Docker", "install micromamba",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t, tc.programs)
			m.env = append(m.env, mongod.SourceEnv+"="+tc.forced)
			wantText(t, strings.ReplaceAll(m.find(tc.version).output(t), m.home, "~"), tc.want...)
		})
	}
}

// listener stands in for a mongod 8 on a new kernel, as far as a standalone server's start goes.
const listener = `
[ "$1" = --version ] && { echo db version v8.0.28; exit; }
[ "$GLIBC_TUNABLES" = glibc.pthread.rseq=0 ] && { echo MongoDB cannot start; exit 1; }
echo '"Waiting for connections"'
exec sleep 600
`

// imageEngine stands in for Docker with the official image, whose variable a container may override.
const imageEngine = `
case $1 in
create) echo "$*" >"$HOME/container" ;;
kill) read -r pid <"$HOME/pid"; kill "$pid" ;;
logs)
	echo $$ >"$HOME/pid"
	read -r created <"$HOME/container"
	GLIBC_TUNABLES=glibc.pthread.rseq=0
	case $created in *"--env GLIBC_TUNABLES=glibc.pthread.rseq=1 "*) GLIBC_TUNABLES= ;; esac
	` + listener + `;;
esac
`

func TestTheFirstSourceThatStartsIsUsed(t *testing.T) {
	t.Parallel()
	const (
		broken  = `[ "$1" = --version ] && { echo db version v8.0.28; exit; }; echo illegal instruction; exit 132`
		noImage = `[ "$1" = version ] || { echo no such image; exit 1; }`
	)
	for name, tc := range map[string]struct {
		programs map[string]string
		want     []string // with ~ for the home folder
	}{
		"the official image":           {map[string]string{"docker": imageEngine}, []string{"the server is up"}},
		"a shell with the same tuning": {map[string]string{"mongod": listener}, []string{"the server is up"}},
		"the second":                   {map[string]string{"mongod": broken, "docker": imageEngine}, []string{"~/mongod does not start", "illegal instruction", "the server is up"}},
		"none": {map[string]string{"mongod": broken, "docker": noImage}, []string{
			"found no MongoDB to run", "  ~/mongod does not start", "\nillegal instruction", "  mongo:8.0 does not start", "no such image", "none of micromamba",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, dir := newMachine(t, tc.programs), t.TempDir()
			output := startChild(t, "start", dir, append(m.env, "GLIBC_TUNABLES=glibc.pthread.rseq=0")).output(t)
			wantText(t, strings.ReplaceAll(output, m.home, "~"), tc.want...)
			if left := folders(t, dir); len(left) > 0 {
				t.Errorf("Start left %v", left)
			}
		})
	}
}

func TestParallelInstallsRunOneInstaller(t *testing.T) {
	t.Parallel()
	m := newMachine(t, map[string]string{"micromamba": installer})
	finders := []*child{m.stall()}
	for range 3 {
		c := m.find("")
		wantText(t, mongotest.Receive(t, "a notice", c.lines), "waiting for another install")
		finders = append(finders, c)
	}
	check(t, os.Remove(m.file("stall")))
	for _, c := range finders {
		m.wantWhole(c)
	}
	m.wantWhole(m.find(""))

	calls := m.read(m.file("calls"))
	if strings.Count(calls, "\n") != 1 {
		t.Errorf("want one call of the installer, got:\n%s", calls)
	}
	wantText(t, calls, "--override-channels --channel conda-forge mongodb=8.0")
}

func TestInterruptedInstallDiesAndIsRedone(t *testing.T) {
	t.Parallel()
	// The work is done by a grandchild, which only the guard can end. It holds
	// a named pipe open for as long as it lives.
	m := newMachine(t, map[string]string{"micromamba": "(" + installer + `) 3>"$HOME/alive" & wait`})
	check(t, exec.Command("mkfifo", m.file("alive")).Run())
	died := make(chan string)
	go func() { died <- m.read(m.file("alive")) }()

	m.stall().kill()
	mongotest.Receive(t, "the installer to die", died)

	check(t, os.Remove(m.file("alive")))
	check(t, os.Remove(m.file("stall")))
	m.wantWhole(m.find(""))
}
