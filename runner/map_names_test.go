package runner_test

import (
	"context"
	"testing"

	"github.com/tenure/tenure/runner"
)

func TestAChildCannotTakeTheNameOfAFinishedItem(t *testing.T) {
	onKits(t, func(t *testing.T, k kitNode) {
		twice := define(k.node, "twice", double)
		run := begins(k.node, "job", func(ctx context.Context) (int, error) {
			if _, err := runner.Map(ctx, "pay", twice, []int{1}); err != nil {
				return 0, err
			}
			for _, name := range []string{"pay/1", "pay/00", "pay/0"} {
				child, err := runner.StartChild(ctx, name, twice, 50)
				if err != nil {
					return 0, err
				}
				if got, err := child.Result(ctx); err != nil || got != 100 {
					return got, err
				}
			}
			return 100, nil
		})
		_, err := result(t, run)
		mentions(t, err, `a map's item and a child are both named "pay/0"`)
	})
}
