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
	// Versions and Labels are set for a replica of the scheduler command. A job's version differs between
	// replicas whose crontab entries for it differ. The labels are those of --label.
	Versions map[string]string `json:"versions,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	// Format is the newest format of stored documents that the node reads.
	Format int `json:"format"`
	// Running and Draining are as of SeenAt, which is up to a third of the TTL ago on a healthy node.
	Running   int       `json:"running"`
	Draining  bool      `json:"draining"`
	StartedAt time.Time `json:"startedAt"`
	SeenAt    time.Time `json:"seenAt"`
}

// Nodes returns the namespace's nodes in order of name. A dead node stays for up to its TTL, unless
// one of its name has started since. If none is marked as leader, nobody leads.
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
	infos := []NodeInfo{}
	for _, n := range nodes {
		if successor(n, nodes) != n {
			continue
		}
		info := NodeInfo{
			Name: n.Name, Jobs: n.Jobs, Versions: n.Versions, Labels: n.Labels, Format: max(n.Reads, store.Format1),
			Running: n.Running, Draining: n.Draining, StartedAt: n.StartedAt, SeenAt: n.SeenAt,
		}
		// A restarted node's name leads until the lease of the dead one has lapsed.
		if slices.ContainsFunc(nodes, func(m *store.Node) bool { return m.ID == chief.Value && successor(m, nodes) == n }) {
			info.Leader, info.Term, info.LeaderSince = true, chief.Token, chief.Since
		}
		infos = append(infos, info)
	}
	return infos, nil
}

// successor returns the node that has taken the place of n, or else n: the last of its name to have
// started since it was last seen.
func successor(n *store.Node, nodes []*store.Node) *store.Node {
	last := n
	for _, m := range nodes {
		if m.Name == n.Name && m.StartedAt.After(n.SeenAt) && m.StartedAt.After(last.StartedAt) {
			last = m
		}
	}
	return last
}
