package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/runner/internal/node"
	"github.com/tenure/tenure/runner/internal/store"
)

// NodeInfo describes a process that is running [Runner.Run].
type NodeInfo struct {
	Name   string `json:"name"`
	Leader bool   `json:"leader"`
	// Term is the leader's fence token, and LeaderSince when its term began.
	Term        int64     `json:"term,omitempty"`
	LeaderSince time.Time `json:"leaderSince,omitzero"`
	Jobs        []string  `json:"jobs"`
	// Running and Draining are as of SeenAt, which is up to a third of the TTL ago on a healthy node.
	Running   int       `json:"running"`
	Draining  bool      `json:"draining"`
	StartedAt time.Time `json:"startedAt"`
	SeenAt    time.Time `json:"seenAt"`
}

// Nodes returns the namespace's nodes in order of name. A dead node stays for up to its TTL. If none
// is marked as leader, nobody leads.
func (r *Runner) Nodes(ctx context.Context) ([]NodeInfo, error) {
	if err := r.ready(ctx); err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	nodes, err := r.db.Nodes(ctx)
	if err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	election, err := leader.New(r.locks, node.Election)
	if err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	chief, err := election.Leader(ctx)
	if err != nil && !errors.Is(err, leader.ErrNoLeader) {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	if err == nil && !slices.ContainsFunc(nodes, func(n *store.Node) bool { return n.ID == chief.Value }) {
		// It took office before its first notice was stored.
		nodes = append(nodes, &store.Node{ID: chief.Value, Name: chief.Owner, StartedAt: chief.Since, SeenAt: chief.Since})
	}
	infos := make([]NodeInfo, len(nodes))
	for i, n := range nodes {
		infos[i] = NodeInfo{Name: n.Name, Jobs: n.Jobs, Running: n.Running, Draining: n.Draining, StartedAt: n.StartedAt, SeenAt: n.SeenAt}
		if n.ID == chief.Value {
			infos[i].Leader, infos[i].Term, infos[i].LeaderSince = true, chief.Token, chief.Since
		}
	}
	return infos, nil
}
