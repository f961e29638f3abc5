package cronjobs

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/internal/child"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/internal/webhook"
	"github.com/tenure/tenure/runner"
)

const pingTries = 4

// A pinger reports runs as healthchecks.io expects them, and never waits for the receiver.
type pinger struct {
	*Executor
	mu sync.Mutex
	// starting has the runs whose start is on its way. Their end, which may come
	// from a later attempt, must not overtake it.
	starting map[string]chan struct{}
}

func (p *pinger) start(j Job, run string) {
	sent := make(chan struct{})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.starting[run] = sent
	p.background.Go(func() {
		defer close(sent)
		p.ping(j, run, "start")
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.starting, run)
	})
}

func (p *pinger) end(j Job, run string, err error) {
	signal := "fail" // A command that was stopped has failed, whatever its code.
	if exit, ok := errors.AsType[*child.ExitError](err); ok && exit.Code > 0 && exit.Code < 256 {
		signal = strconv.Itoa(exit.Code)
	} else if err == nil {
		signal = "0"
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	started := p.starting[run]
	p.background.Go(func() {
		if started != nil {
			<-started
		}
		p.ping(j, run, signal)
	})
}

// reported returns work that pings the entry's URL, if it has one.
func (x *Executor) reported(j Job, do work) work {
	if j.Options.Ping == "" {
		return do
	}
	p := &pinger{Executor: x, starting: map[string]chan struct{}{}}
	return func(ctx context.Context, at runner.Attempt, stdin string) error {
		if at.Number == 1 {
			p.start(j, at.RunID)
		}
		err := do(ctx, at, stdin)
		last := at.Number > j.Options.Retries
		if j.Options.Node == crontab.NodeAll { // Its retries are the replicas' own.
			last = ctx.Err() == nil
		}
		if err == nil || last || runner.Code(context.Cause(ctx)) == runner.CodeCancelled {
			p.end(j, at.RunID, err)
		}
		return err
	}
}

func (x *Executor) ping(j Job, run, signal string) {
	address, err := pingURL(j.Options.Ping, run, signal)
	if err == nil {
		err = post(x.lingering, address)
	}
	if err != nil {
		x.Log.Warn("cannot send a ping", "job", j.Name, "run", run, "ping", signal, "error", err)
	}
}

// pingURL has a run id, by which the receiver pairs a start with its end.
func pingURL(base, run, signal string) (string, error) {
	u, err := url.Parse(base)
	if err != nil {
		return "", webhook.Check(base)
	}
	query := u.Query()
	query.Set("rid", uuid.NewSHA1(uuid.NameSpaceURL, []byte(run)).String())
	u.RawQuery = query.Encode()
	return u.JoinPath(signal).String(), nil
}

func post(ctx context.Context, address string) error {
	for try := 1; ; try++ {
		err := webhook.Post(ctx, address, nil, nil)
		if err == nil || try == pingTries || errors.Is(err, webhook.ErrRejected) || !driver.Sleep(ctx, time.Second<<(try-1)) {
			return err
		}
	}
}
