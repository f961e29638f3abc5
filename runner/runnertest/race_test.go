package runnertest_test

import (
	"context"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/runnertest"
)

func TestTheKitCatchesARaceThatBothSidesComplete(t *testing.T) {
	sides := []runner.Signal[string]{"approve", "reject"}
	race := func(ctx context.Context) (string, error) {
		racing, cancel := context.WithCancel(ctx)
		errs := make(chan error, len(sides))
		for _, side := range sides {
			go func() { _, err := side.Wait(racing, string(side), 0); errs <- err }()
		}
		err := <-errs
		cancel()
		<-errs
		return "decided", err
	}
	join := func(ctx context.Context) (string, error) {
		group, ctx := errgroup.WithContext(ctx)
		for _, side := range sides {
			group.Go(func() error { _, err := side.Wait(ctx, string(side), 0); return err })
		}
		return "joined", group.Wait()
	}
	for i, c := range []struct {
		job  func(context.Context) (string, error)
		sent int
		want string
	}{{race, 2, "use Select"}, {race, 1, "decided  <nil>"}, {join, 2, "joined  <nil>"}} {
		for _, opt := range []runnertest.Option{nil, runnertest.ReplayAfterEveryStep()} {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				bubble.Test(t, func(t *testing.T) {
					kit := runnertest.New(opt)
					run := start(t, kit, c.job)
					kit.Advance(0)
					for _, side := range sides[:c.sent] {
						if err := side.Send(t.Context(), kit.Runner(), run.ID(), ""); err != nil {
							t.Fatal(err)
						}
					}
					expect(t, run, c.want)
				})
			})
		}
	}
}
