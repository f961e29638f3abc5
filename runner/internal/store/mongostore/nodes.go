package mongostore

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/runner/internal/store"
)

// PutNode posts or refreshes a node's notice.
func (m *Store) PutNode(ctx context.Context, node store.Node) error {
	node.Format = store.Format
	_, err := m.nodes.ReplaceOne(ctx, bson.M{"_id": node.ID}, node, options.Replace().SetUpsert(true))
	return err
}

// DeleteNode takes a node's notice down.
func (m *Store) DeleteNode(ctx context.Context, id string) error {
	_, err := m.nodes.DeleteOne(ctx, bson.M{"_id": id})
	return err
}

// Nodes returns the notices that have not expired, in order of name.
func (m *Store) Nodes(ctx context.Context) ([]*store.Node, error) {
	return findReadable[store.Node](ctx, m.nodes, bson.M{"expiresAt": bson.M{"$gt": m.Clock.Now()}},
		options.Find().SetSort(ascending("name", "_id")), "node")
}
