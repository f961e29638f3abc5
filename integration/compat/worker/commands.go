package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tenure/tenure/runner"
)

func (w *worker) obey(ctx context.Context, verb string, args []string) (facts []string, err error) {
	switch verb {
	case "ping":
	case "start": // ID JOB SCRIPT
		_, err = w.job(args[1]).Start(ctx, strings.Join(args[2:], " "), runner.WithID(args[0]))
	case "delay": // ID DURATION JOB SCRIPT
		_, err = w.job(args[2]).Start(ctx, strings.Join(args[3:], " "), runner.WithID(args[0]), runner.WithDelay(duration(args[1])))
	case "signal": // ID VALUE, which is also the signal's key
		err = message.Send(ctx, w.Runner, args[0], args[1], runner.WithSignalKey(args[1]))
	case "cancel":
		err = w.Cancel(ctx, args[0])
	case "retry":
		err = w.Retry(ctx, args[0])
	case "interrupt":
		w.Interrupt()
	case "schedule": // NAME JOB SETTING... : SCRIPT
		settings, script, _ := strings.Cut(strings.Join(args[2:], " "), ":")
		err = w.job(args[1]).PutSchedule(ctx, args[0], everySecond, script, scheduleOptions(strings.Fields(settings))...)
	case "declare": // NAME SCRIPT
		err = w.declare(args[0], strings.Join(args[1:], " "))
	case "reload": // JOB...
		err = w.Reload(func() error { return w.define(args) })
	case "pause": // NAME NOTE
		err = w.Pause(ctx, args[0], args[1])
	case "trigger":
		_, err = w.Trigger(ctx, args[0])
	case "backfill": // NAME, for all of its span
		_, err = w.Backfill(ctx, args[0], time.Unix(0, 0), time.Now())
	case "lock":
		err = w.takeLocks(ctx)
	case "read":
		return w.read(ctx)
	case "describe":
		return w.describeLibraries(ctx)
	default:
		err = fmt.Errorf("unknown command %q", verb)
	}
	return facts, err
}

const everySecond = "* * * * * *"

func (w *worker) declare(name, script string) error {
	return w.job("script").Schedule(name, everySecond, script, everyTick()...)
}

// everyTick gives each tick a run, whatever happens.
func everyTick() []runner.ScheduleOption {
	return []runner.ScheduleOption{runner.WithCatchUp(runner.CatchUpAll), runner.WithOverlap(runner.OverlapBufferAll)}
}

// scheduleOptions reads settings such as "overlap=skip". A start and an end count from this second.
func scheduleOptions(settings []string) []runner.ScheduleOption {
	opts, now := everyTick(), time.Now().Truncate(time.Second)
	for _, setting := range settings {
		switch name, value, _ := strings.Cut(setting, "="); name {
		case "overlap":
			opts = append(opts, runner.WithOverlap(runner.Overlap(value)))
		case "catchup":
			opts = append(opts, runner.WithCatchUp(runner.CatchUp(value)))
		case "window":
			opts = append(opts, runner.WithCatchUpWindow(duration(value)))
		case "jitter":
			opts = append(opts, runner.WithJitter(duration(value)))
		case "start":
			opts = append(opts, runner.WithStart(now.Add(duration(value))))
		case "end":
			opts = append(opts, runner.WithEnd(now.Add(duration(value))))
		case "zone":
			zone, err := time.LoadLocation(value)
			check(err)
			opts = append(opts, runner.WithZone(zone))
		case "pause-on-failure":
			opts = append(opts, runner.PauseOnFailure())
		default:
			check(fmt.Errorf("unknown setting %q", name))
		}
	}
	return opts
}

func duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	check(err)
	return d
}
