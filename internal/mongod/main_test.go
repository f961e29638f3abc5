package mongod_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
)

// roleEnv makes the test binary play a program that uses the package.
const roleEnv = "MONGOD_TEST_ROLE"

func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleEnv) {
	case "":
		mongotest.Main(m)
	case "find":
		err = playFinder(os.Args[1])
	case "start":
		err = playStarter(os.Args[1])
	case "parent":
		err = playParent(os.Args[1])
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// playFinder prints what it is doing and the source that it finds.
func playFinder(version string) error {
	logger := slog.New(slog.NewTextHandler(os.Stdout, nil))
	source, err := mongod.Find(context.Background(), mongod.WithLogger(logger), mongod.WithVersion(version))
	if err == nil {
		fmt.Println("found", source)
	}
	return err
}

// playStarter starts a server in dir, says so, and stops it.
func playStarter(dir string) error {
	logger := slog.New(slog.NewTextHandler(os.Stdout, nil))
	server, err := mongod.Start(context.Background(), mongod.WithLogger(logger), mongod.Standalone(), mongod.WithDir(dir))
	if err != nil {
		return err
	}
	fmt.Println("the server is up")
	return server.Stop()
}

// playParent starts a server in dir and prints its address. After a Ctrl-C it
// reports whether the server still answers. It never calls Stop.
func playParent(dir string) error {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)

	// The server must survive the thread that started it.
	var server *mongod.Server
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		var err error
		server, err = mongod.Start(context.Background(), mongod.Standalone(), mongod.WithDir(dir))
		started <- err
	}()
	if err := <-started; err != nil {
		return err
	}
	member := server.Members()[0]
	fmt.Println(member.Addr(), member.PID())

	go func() {
		<-interrupts
		_, err := member.Command(context.Background(), bson.D{{Key: "ping", Value: 1}})
		log, _ := os.ReadFile(member.LogFile())
		fmt.Println("ping:", err, "signalled:", strings.Contains(string(log), "Received signal"))
	}()
	_, err := io.Copy(io.Discard, os.Stdin)
	runtime.KeepAlive(server)
	return err
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

func folders(t *testing.T, dir string) []string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(dir, "tenure-mongod-*"))
	check(t, err)
	return found
}
