package runner_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func echoOn(n *node) *runner.Job[string, string] {
	return define(n, "echo", func(_ context.Context, text string) (string, error) { return text, nil })
}

func TestACodecHidesTheInputsOfSchedules(t *testing.T) {
	t.Parallel()
	const secret = "top secret"
	db, ctx := mongotest.DB(t), t.Context()
	n := newNode(t, db, withKey(t, "a"))
	job := echoOn(n)
	check(t, job.Schedule("declared", "@yearly", secret))
	check(t, runner.Remote[string, string](newNode(t, db).Runner, "echo").PutSchedule(ctx, "stored", "@yearly", secret))
	check(t, job.PutSchedule(ctx, "stored", "@yearly", secret)) // This encrypts one from before the codec.
	n.lead()
	for _, name := range []string{"declared", "stored"} {
		mongotest.Eventually(t, "the schedule", func() bool { return errorOf(n.DescribeSchedule(ctx, name)) == nil })
		s := must(n.DescribeSchedule(ctx, name))(t)
		equal(t, "its input and format", fmt.Sprint(string(s.Input), s.Format), `"top secret"2`)
		equal(t, "its run's result", succeeds(t, job.Get(must(n.Trigger(ctx, name))(t))), secret)
	}
	equal(t, "listed", string(must(n.ListSchedules(ctx, runner.ScheduleFilter{}))(t).Schedules[0].Input), `"top secret"`)
	var schedules, runs []bson.Raw
	check(t, must(schedulesOf(db).Find(ctx, bson.M{}))(t).All(ctx, &schedules))
	check(t, must(runsOf(db).Find(ctx, bson.M{"v": 2}))(t).All(ctx, &runs))
	equal(t, "runs of format 2", len(runs), 2)
	equal(t, "secrets stored", strings.Count(fmt.Sprint(schedules, runs), secret), 0)
}

func TestTheSameInputInOtherBytesIsNoChangeOfASchedule(t *testing.T) {
	t.Parallel()
	db, ctx := mongotest.DB(t), t.Context()
	declare := func(n *node, changing string) {
		check(t, n.Reload(func() error {
			job := echoOn(n)
			check(t, job.Schedule("same", "@yearly", "input"))
			return job.Schedule("changing", "@yearly", changing)
		}))
	}
	leader := newNode(t, db, withKey(t, "a"))
	editOfSame := func(changing string) string {
		declare(leader, changing)
		mongotest.Eventually(t, "the declarations", func() bool {
			s, _ := leader.DescribeSchedule(ctx, "changing")
			return string(s.Input) == `"`+changing+`"` && errorOf(leader.DescribeSchedule(ctx, "same")) == nil
		})
		return must(schedulesOf(db).FindOne(ctx, bson.M{"_id": "same"}).Raw())(t).Lookup("edit").StringValue()
	}
	leader.lead()
	equal(t, "its last edit", editOfSame("first"), editOfSame("second"))

	follower := newNode(t, db, withKey(t, "a"), runner.WithTTL(3*time.Second))
	declare(follower, "third")
	stop := follower.start()
	mongotest.Eventually(t, "a warning", func() bool { return follower.logged("schedule=changing") })
	stop()
	equal(t, "a warning of the same input", follower.logged("schedule=same"), false)
}

func TestALeaderWithoutTheKeyFiresAStoredScheduleForNodesThatHaveIt(t *testing.T) {
	t.Parallel()
	db, ctx := mongotest.DB(t), t.Context()
	leader, worker := newNode(t, db), newNode(t, db, withKey(t, "a"))
	define(leader, "other", double)
	leader.lead()
	job := echoOn(worker)
	worker.start()
	tick := time.Now().Truncate(time.Second).Add(-time.Minute).UTC()
	check(t, job.PutSchedule(ctx, "stored", "* * * * * *", "secret", runner.WithStart(tick), runner.WithEnd(tick)))
	equal(t, "ticks", must(leader.Backfill(ctx, "stored", tick, tick))(t), 1)
	id := "stored@" + tick.Format(time.RFC3339)
	mongotest.Eventually(t, "its run", func() bool { return errorOf(worker.DescribeRun(ctx, id)) == nil })
	equal(t, "its result", succeeds(t, job.Get(id)), "secret")
	equal(t, "the input without the key", string(must(leader.DescribeSchedule(ctx, "stored"))(t).Input[:2]), `"!`)
}

func TestPuttingAScheduleAgainMovesItToANewKey(t *testing.T) {
	t.Parallel()
	db, ctx := mongotest.DB(t), t.Context()
	check(t, echoOn(newNode(t, db, withKey(t, "a"))).PutSchedule(ctx, "stored", "@yearly", "secret"))
	n := newNode(t, db, withKey(t, "b"))
	job := echoOn(n)
	n.start()
	check(t, job.PutSchedule(ctx, "stored", "@yearly", "secret"))
	equal(t, "its run's result", succeeds(t, job.Get(must(n.Trigger(ctx, "stored"))(t))), "secret")
}
