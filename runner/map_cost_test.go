package runner_test

import (
	"context"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func TestAMapsItemsShareTheirWritesToItsRun(t *testing.T) {
	t.Parallel()
	const items = 300
	var sent mongotest.Recorder
	n := newNode(t, mongotest.DB(t, sent.Options()), runner.WithLogger(nil))
	twice := define(n, "twice", double)
	run := begins(n, "all", func(ctx context.Context) ([]int, error) {
		return runner.Map(ctx, "items", twice, upTo(items), runner.WithParallel(100))
	})
	n.start()
	succeeds(t, run)
	var writes int64
	for _, update := range sent.Commands("update") {
		if id, _ := update.Body.Lookup("updates", "0", "q", "_id").StringValueOK(); id == "all" {
			writes++
		}
	}
	atMost(t, "writes to the run, and items", writes, items, 0.7)
}

func TestTheCostOfAMapsItemDoesNotGrowWithTheItems(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t) // Other tests would push this one's entries out of a shared oplog.
	each := func(items int) (commands, read, logged int64) {
		var wire link
		var sent mongotest.Recorder
		var job *runner.Job[none, int]
		uri := mongotest.URIOn(t, server)
		for range 2 {
			n := newNode(t, mongotest.Connect(t, uri, wire.options(), sent.Options()), runner.WithLogger(nil))
			item := define(n, "item", func(context.Context, int) (string, error) { return strings.Repeat("x", 100), nil })
			job = define(n, "all", func(ctx context.Context, _ none) (int, error) {
				outputs, err := runner.Map(ctx, "items", item, upTo(items), runner.WithParallel(50))
				return len(outputs), err
			})
			defer n.start()()
		}
		equal(t, "outputs", must(begin(t, job).Result(t.Context()))(t), items)
		n := int64(items)
		return 100 * int64(sent.Count()) / n, wire.read.Load() / n, oplogBytes(t, mongotest.Connect(t, uri)) / n
	}
	fewCommands, fewRead, fewLogged := each(100)
	commands, read, logged := each(1000)
	atMost(t, "commands for 100 items of 1,000 and of 100", commands, fewCommands, 2)
	atMost(t, "bytes read for each of 1,000 and of 100", read, fewRead, 2)
	atMost(t, "bytes logged for each of 1,000 and of 100", logged, fewLogged, 2)
}
