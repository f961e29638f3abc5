package mongostore

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

// PutNode implements store.Nodes.
func (m *Store) PutNode(ctx context.Context, node store.Node) error {
	_, err := m.nodes.ReplaceOne(ctx, bson.M{"_id": node.ID}, node, options.Replace().SetUpsert(true))
	return err
}

// DeleteNode implements store.Nodes.
func (m *Store) DeleteNode(ctx context.Context, id string) error {
	_, err := m.nodes.DeleteOne(ctx, bson.M{"_id": id})
	return err
}

// Nodes implements store.Nodes.
func (m *Store) Nodes(ctx context.Context) ([]*store.Node, error) {
	return m.findNodes(ctx, options.Find())
}

// Peers implements store.Nodes.
func (m *Store) Peers(ctx context.Context) ([]*store.Node, error) {
	return m.findNodes(ctx, options.Find().SetProjection(bson.M{"jobs": bson.M{"$slice": 1}, "limits": 0, "versions": 0}))
}

func (m *Store) findNodes(ctx context.Context, opts *options.FindOptionsBuilder) ([]*store.Node, error) {
	return findReadable[store.Node](ctx, m.nodes, bson.M{"expiresAt": bson.M{"$gt": m.Clock.Now()}}, opts.SetSort(ascending("name", "_id")), "node")
}
