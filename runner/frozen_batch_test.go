//go:build unix

package runner_test

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

const (
	freezingURIEnv, freezingDBEnv = "RUNNER_TEST_FREEZING_URI", "RUNNER_TEST_FREEZING_DB"
	frozenRuns                    = 24
)

func init() {
	if uri := os.Getenv(freezingURIEnv); uri != "" {
		log.Fatal(runFreezingWorker(uri))
	}
}

// runFreezingWorker is a process of its own. Its runs store step after step, and it stops itself just
// before it commits a batch of them.
func runFreezingWorker(uri string) error {
	var stepping atomic.Int32
	monitor := &event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		if e.CommandName == "commitTransaction" && stepping.Load() >= frozenRuns {
			fmt.Println("freezing")
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			select {}
		}
	}}
	client, err := mongo.Connect(options.Client().ApplyURI(uri).SetMonitor(monitor))
	if err != nil {
		return err
	}
	r, err := runner.New(context.Background(), client.Database(os.Getenv(freezingDBEnv)), runner.WithTTL(2*shortTTL))
	if err != nil {
		return err
	}
	_, err = runner.Define(r, "job", func(ctx context.Context, _ none) (_ string, err error) {
		stepping.Add(1)
		for i := 0; err == nil; i++ {
			err = do(ctx, fmt.Sprint(i), func(context.Context) error { return nil })
		}
		return "", err
	})
	if err != nil {
		return err
	}
	return r.Run(context.Background())
}

func TestANodeThatFreezesInsideABatchHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	// The server would never end the transaction in time.
	server := mongotest.Start(t, mongod.WithMembers(3), mongod.WithAuth(), mongod.WithArgs("--setParameter", "transactionLifetimeLimitSeconds=3600"))
	uri := mongotest.URIOn(t, server)
	db := mongotest.Connect(t, uri)
	client := newNode(t, db)
	runs := must(runner.Remote[none, string](client.Runner, "job").StartMany(t.Context(), make([]runner.Request[none], frozenRuns)))(t)

	worker := exec.Command(os.Args[0])
	worker.Env, worker.Stderr = append(os.Environ(), freezingURIEnv+"="+uri, freezingDBEnv+"="+db.Name()), os.Stderr
	output := must(worker.StdoutPipe())(t)
	check(t, worker.Start())
	t.Cleanup(func() { _ = worker.Process.Kill(); _ = worker.Wait() })
	frozen := make(chan string, 1)
	go func() { line, _ := bufio.NewReader(output).ReadString('\n'); frozen <- line }()
	equal(t, "the worker said", mongotest.Receive(t, "the worker to freeze", frozen), "freezing\n")
	openTransactions := func() int64 {
		status := must(must(server.Primary(t.Context()))(t).Command(t.Context(), bson.D{{Key: "serverStatus", Value: 1}}))(t)
		return status.Lookup("transactions", "currentOpen").AsInt64()
	}
	equal(t, "a transaction is open", openTransactions() > 0, true)

	// No other node is running yet, so the client has to help itself.
	ctx, cancel := context.WithTimeout(t.Context(), mongotest.Patience)
	defer cancel()
	for _, run := range runs[1:] {
		check(t, approval.Send(ctx, client.Runner, run.ID(), "yes"))
	}
	check(t, client.Cancel(ctx, runs[0].ID()))
	equal(t, "open transactions", openTransactions(), 0)

	successor := newNode(t, db, runner.WithTTL(2*shortTTL))
	define(successor, "job", func(ctx context.Context, _ none) (string, error) { return approval.Wait(ctx, "wait", time.Hour) }, runner.WithRetry(quick(5)))
	successor.start()
	_ = failsWith(t, runs[0], runner.CodeCancelled)
	for _, run := range runs[1:] {
		equal(t, "result", succeeds(t, run), "yes")
	}
}
