package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/runner"
)

const message = runner.Signal[string]("message")

// longDelay outlasts a recording, so that it catches runs that wait for a retry.
const longDelay = 6 * time.Second

var errFaulty = errors.New("this node is faulty")

func (w *worker) job(name string) *runner.Job[string, string] {
	return runner.Remote[string, string](w.Runner, name)
}

// define makes jobs that differ only in their names and policies. The input of each is a script.
func (w *worker) define(jobs []string) error {
	for _, name := range jobs {
		opts := []runner.JobOption{runner.WithRetry(runner.RetryPolicy{FirstDelay: 10 * time.Millisecond})}
		switch name {
		case "limited":
			opts = append(opts, runner.WithClusterLimit(3))
		case "slow-retry":
			opts = append(opts, runner.WithRetry(runner.RetryPolicy{FirstDelay: longDelay, Jitter: -1}))
		case "no-retry":
			opts = append(opts, runner.WithRetry(runner.RetryPolicy{MaxAttempts: 1}))
		case "timed":
			opts = append(opts, runner.WithRunTimeout(longDelay))
		}
		if _, err := runner.Define(w.Runner, name, w.interpret, opts...); err != nil {
			return err
		}
	}
	return nil
}

// interpret executes operations of the form "VERB NAME ARGUMENTS", with semicolons between them,
// and returns NAME=RESULT for each that has a result. In the script of a child or a compensation,
// commas take the place of semicolons.
func (w *worker) interpret(ctx context.Context, script string) (string, error) {
	var results []string
	children := map[string]*runner.ChildRun[string]{}
	for operation := range strings.SplitSeq(script, ";") {
		words := strings.Fields(operation)
		result, err := w.operate(ctx, words[0], words[1], words[2:], children)
		if err != nil {
			return "", err
		}
		if result != "" {
			results = append(results, words[1]+"="+result)
		}
	}
	return strings.Join(results, " "), nil
}

func (w *worker) operate(ctx context.Context, verb, name string, args []string, children map[string]*runner.ChildRun[string]) (result string, err error) {
	inner := func() string { return strings.ReplaceAll(strings.Join(args[1:], " "), ",", ";") }
	switch verb {
	case "step": // [BEHAVIOUR]
		return w.step(ctx, name, strings.Join(args, ""))
	case "handle": // [BEHAVIOUR], of a step whose failure the job goes on from
		if result, err = w.step(ctx, name, strings.Join(args, "")); runner.Code(err) != "" {
			return runner.Code(err), nil
		}
	case "sleep": // DURATION
		err = runner.Sleep(ctx, name, duration(args[0]))
	case "wait": // TIMEOUT
		return message.Wait(ctx, name, duration(args[0]))
	case "child": // JOB SCRIPT
		children[name], err = runner.StartChild(ctx, name, w.job(args[0]), inner())
	case "await":
		result, err = children[name].Result(ctx)
		result = "(" + result + ")"
	case "compensate": // JOB SCRIPT
		err = runner.Compensate(ctx, name, w.job(args[0]), inner())
	case "progress":
		if result, err = runner.LastProgress[string](ctx); result == "" && err == nil {
			err = runner.Heartbeat(ctx, w.Node())
		}
	case "attempt":
		attempt, _ := runner.Current(ctx)
		result = fmt.Sprint(attempt.Number)
	case "stumble": // outside any step
		err = w.behave(ctx, "stumbles")
	default:
		err = runner.Permanent(fmt.Errorf("unknown operation %q", verb))
	}
	return result, err
}

// step notes each of its executions in the collection "effects", and returns the node's name.
func (w *worker) step(ctx context.Context, name, behaviour string) (string, error) {
	attempt, _ := runner.Current(ctx)
	key := runner.StepKey(ctx, name)
	return runner.Step(ctx, name, func(ctx context.Context) (string, error) {
		effects, always := w.db.Collection("effects"), context.Background()
		noted, err := effects.InsertOne(always, bson.M{
			"run": attempt.RunID, "step": name, "key": key, "node": w.Node(), "token": attempt.Token, "began": time.Now(),
		})
		check(err)
		defer func() {
			_, err := effects.UpdateByID(always, noted.InsertedID, bson.M{"$set": bson.M{"ended": time.Now()}})
			check(err)
		}()
		return w.Node(), w.behave(ctx, behaviour)
	}, runner.WithStepRetry(runner.RetryPolicy{FirstDelay: longDelay, Jitter: -1}))
}

func (w *worker) behave(ctx context.Context, behaviour string) error {
	switch {
	case behaviour == "refused", behaviour == "breaks" && w.faulty:
		return runner.Permanent(runner.WithCode(errors.New("it was asked to fail"), behaviour))
	case behaviour == "stumbles" && w.faulty:
		return errFaulty
	case behaviour == "hangs" && w.faulty:
		<-ctx.Done()
		return context.Cause(ctx)
	case behaviour == "slow":
		time.Sleep(200 * time.Millisecond)
	case behaviour == "gated": // It lasts for as long as the collection "gate" has a document.
		for w.db.Collection("gate").FindOne(ctx, bson.M{}).Err() == nil {
			time.Sleep(50 * time.Millisecond)
		}
		return w.behave(ctx, "slow")
	}
	return nil
}
