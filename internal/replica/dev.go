package replica

import (
	"context"
	"fmt"
	"time"

	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/runner"
)

// startDev starts a throw-away MongoDB, and makes it the replica's.
func (p *replica) startDev(ctx context.Context) (stop func(), err error) {
	p.Log.Info("starting a throw-away MongoDB")
	server, err := mongod.Start(ctx, mongod.WithPort(p.DevPort), mongod.WithLogger(p.Log))
	if ctx.Err() != nil && err != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, fmt.Errorf("--dev: %w", err)
	}
	p.URI = "mongodb://" + server.Members()[0].Addr()
	if p.DevPort != 0 && p.URI != fmt.Sprintf("mongodb://127.0.0.1:%d", p.DevPort) {
		p.Log.Warn("the usual port is taken, so this MongoDB is on another; to join a replica that has --dev, use --uri instead", "port", p.DevPort)
	}
	p.Log.Info("MongoDB is ready; give its address to other replicas and commands with --uri", "uri", p.URI)
	return func() {
		if err := server.Stop(); err != nil {
			p.Log.Warn("cannot clean up after the throw-away MongoDB", "error", err)
		}
	}, nil
}

// hostOthers keeps the process, and so its MongoDB, alive after a Ctrl-C for as
// long as other replicas use it. Otherwise stopping the first leader would stop
// the database too, and there would be no failover to watch.
func (p *replica) hostOthers(r *runner.Runner) {
	if !p.signals.interrupted.Load() {
		return
	}
	ctx := p.signals.halting
	const (
		hosting = "MongoDB stays up for the other replicas; press Ctrl-C again to stop it"
		stalled = "MongoDB does not answer, and is kept in case other replicas use it; press Ctrl-C again to stop it"
	)
	var last string // what was said
	for {
		asking, cancel := context.WithTimeout(ctx, p.ConnectTimeout)
		nodes, err := r.Nodes(asking)
		cancel()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			// The others ride out a stall, but would lose their data with this process.
			if last != stalled {
				p.Log.Warn(stalled, "error", err)
			}
			last = stalled
		case len(nodes) == 0:
			if last != "" {
				p.Log.Info("no replica is left, so MongoDB stops")
			}
			return
		case last != hosting:
			p.Log.Info(hosting, "replicas", len(nodes))
			last = hosting
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}
