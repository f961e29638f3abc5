package runner_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func formatOf(t *testing.T, db *mongo.Database, id string) int64 {
	t.Helper()
	return must(runsOf(db).FindOne(t.Context(), bson.M{"_id": id}).Raw())(t).Lookup("v").AsInt64()
}

func TestConformanceAResultReachesAParentThatItsNodeCannotWrite(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	n := newNode(t, db, runner.WithTTL(shortTTL))
	elsewhere := runner.Remote[int, int](n.Runner, "on an older node")
	job := define(n, "parent", func(ctx context.Context, _ none) (int, error) {
		before, err := runner.StartChild(ctx, "before", elsewhere, 0)
		if err != nil {
			return 0, err
		}
		expired, cancel := context.WithTimeout(ctx, 0)
		defer cancel()
		if err := runner.Sleep(expired, "given up", time.Hour); !errors.Is(err, context.DeadlineExceeded) {
			return 0, err
		}
		after, err := callChild(ctx, "after", elsewhere, 0)
		if err != nil {
			return 0, err
		}
		first, err := before.Result(ctx)
		return first + after, err
	})
	n.start()
	run := begin(t, job, runner.WithID("p"))
	n.awaitState("p", runner.StateWaiting)
	equal(t, "formats", [3]int64{formatOf(t, db, "p"), formatOf(t, db, "p/before"), formatOf(t, db, "p/after")}, [3]int64{2, 1, 1})

	// This is what a node of format 1 leaves when the parent has refused its report.
	must(runsOf(db).UpdateMany(t.Context(), bson.M{"parent.id": "p"}, bson.M{
		"$set":   bson.M{"state": "succeeded", "output": "21", "endedAt": time.Now(), "expiresAt": time.Now().Add(time.Hour)},
		"$unset": bson.M{"queue": "", "due": ""},
	}))(t)
	equal(t, "result", succeeds(t, run), 42)
	equal(t, "format, once there is nothing to replay", formatOf(t, db, "p"), 1)
	mongotest.Eventually(t, "the marks to go", func() bool {
		return must(runsOf(db).CountDocuments(t.Context(), bson.M{"relay": true}))(t) == 0
	})
}

func TestConformanceARunThatNobodyCanExecuteIsCancelledAndCompensated(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	var undone list[string]
	old, next := newNode(t, db), newNode(t, db, runner.WithTTL(shortTTL))
	undo := task(next, "undo", noting(&undone, "undone"))
	run := begin(t, task(old, "removed", func(ctx context.Context) error {
		return errors.Join(runner.Compensate(ctx, "undo", undo, none{}), runner.Sleep(ctx, "long", time.Hour))
	}))
	stop := old.start()
	old.awaitState(run.ID(), runner.StateWaiting)
	stop()
	next.start()
	check(t, next.Cancel(t.Context(), run.ID()))
	_ = failsWith(t, run, runner.CodeCancelled)
	equal(t, "compensations", words(&undone), "undone")
}

func TestANodeBuildsTheIndexesThatAnOlderNamespaceLacks(t *testing.T) {
	t.Parallel()
	db := mongotest.DB(t)
	newNode(t, db)
	count := func() int { return len(must(runsOf(db).Indexes().ListSpecifications(t.Context()))(t)) }
	all := count()
	check(t, runsOf(db).Indexes().DropOne(t.Context(), "relay"))
	n := newNode(t, db)
	equal(t, "indexes after New, which must not wait for a build", count(), all-1)
	n.start()
	mongotest.Eventually(t, "the index", func() bool { return count() == all })
}
