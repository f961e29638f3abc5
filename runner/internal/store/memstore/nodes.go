package memstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/tenure/tenure/runner/internal/store"
)

// PutNode implements store.Nodes.
func (m *Store) PutNode(_ context.Context, node store.Node) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.nodes[node.ID] = node
	return nil
}

// DeleteNode implements store.Nodes.
func (m *Store) DeleteNode(_ context.Context, id string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.nodes, id)
	return nil
}

// Nodes implements store.Nodes.
func (m *Store) Nodes(context.Context) ([]*store.Node, error) {
	now := m.clock.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	var nodes []*store.Node
	for _, node := range m.nodes {
		if node.ExpiresAt.After(now) {
			nodes = append(nodes, &node)
		}
	}
	slices.SortFunc(nodes, func(a, b *store.Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return nodes, nil
}

// Peers implements store.Nodes.
func (m *Store) Peers(ctx context.Context) ([]*store.Node, error) {
	nodes, err := m.Nodes(ctx)
	for _, node := range nodes {
		node.Jobs, node.Limits = node.Jobs[:min(len(node.Jobs), 1)], nil
	}
	return nodes, err
}

// BatchGroup implements store.Nodes.
func (*Store) BatchGroup(context.Context) (string, error) { return "", nil }

// AllowTransactions implements store.Nodes. There are none here.
func (*Store) AllowTransactions(bool) {}
