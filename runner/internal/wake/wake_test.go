package wake

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/runner/internal/store"
)

type bubbleClock struct{ store.Clock }

func (bubbleClock) Now() time.Time { return time.Now() }

// A feed whose events begin to come after a second.
type lateFeed struct{ store.Feed }

func (lateFeed) WatchWork(ctx context.Context, l store.Listener) {
	time.Sleep(1100 * time.Millisecond)
	l.Live(true)
	<-ctx.Done()
}

func TestALoopPollsUntilEventsComeAndLogsAnOutageOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var log strings.Builder
		p := &Poller{Clock: bubbleClock{}, Log: slog.New(slog.NewTextHandler(&log, nil)), Interval: 10 * time.Second, Timeout: time.Second, Backoff: time.Second}
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		var bus Bus
		alarm, began := NewAlarm(), time.Now()
		go p.Follow(ctx, lateFeed{}, &bus, func(e store.Event) { alarm.Set(e.Due) }, alarm.Ring)
		synctest.Wait()
		time.AfterFunc(2*time.Second, func() { bus.Publish(store.Event{Due: began.Add(3 * time.Second)}) })

		var looks []time.Duration
		p.Loop(ctx, "look", alarm, p.Idle, func(context.Context) error {
			at := time.Since(began)
			if looks = append(looks, at); at >= 3*time.Second && at < 5*time.Second {
				return errors.New("down")
			}
			return nil
		})
		if got := fmt.Sprint(looks); got != "[0s 250ms 500ms 750ms 1s 1.1s 3s 4s 5s 15s]" {
			t.Errorf("looked at %s", got)
		}
		if strings.Count(log.String(), "cannot look") != 1 || strings.Count(log.String(), "answers again") != 1 {
			t.Errorf("logged:\n%s", &log)
		}
	})
}

// A feed that notes when it is open.
type notingFeed struct {
	store.Feed
	note func(string)
}

func (f notingFeed) WatchWork(ctx context.Context, _ store.Listener) {
	f.note("open")
	<-ctx.Done()
	f.note("closed")
}

func TestTheFeedIsClosedWhileABacklogGoesFast(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var p Poller
		var notes []string
		began := time.Now()
		go func() {
			for _, runs := range []int{10, 100} { // for ten seconds each
				for range 100 {
					time.Sleep(100 * time.Millisecond)
					p.Backlog(runs)
				}
			}
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		note := func(what string) {
			notes = append(notes, fmt.Sprint(what, " ", time.Since(began).Round(5*time.Second)))
		}
		p.Follow(ctx, notingFeed{note: note}, &Bus{}, func(store.Event) {}, func() {})
		if got := strings.Join(notes, ", "); got != "open 0s, closed 10s, open 25s, closed 1m0s" {
			t.Error(got)
		}
	})
}
