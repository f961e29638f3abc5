package mongostore

import (
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const (
	// minTable is the fewest writes that gain by sharing a statement.
	minTable = 3
	// A statement may not pass 16 MiB, so a larger write than this has one of its own.
	maxRowBytes = 8 << 20 / maxBatch
)

// A table is one statement for many documents, in which each looks up its own conditions and values.
// The server spends as much on planning a statement as on writing a document.
//
// It is not for a sharded cluster. There a statement can match a document on both sides of a chunk's
// migration, and the second match would pass for that of a refused write.
type table[Row any] struct {
	rows []Row
	ids  []string
}

func tableOf[Row any](rows []Row, id func(Row) string) table[Row] {
	return table[Row]{rows, mapped(rows, id)}
}

// column is the expression for a value of the document's own row.
func column[Row, T any](t table[Row], of func(Row) T) bson.M {
	row := bson.M{"$indexOfArray": bson.A{bson.M{"$literal": t.ids}, "$_id"}}
	return bson.M{"$arrayElemAt": bson.A{bson.M{"$literal": mapped(t.rows, of)}, row}}
}

// update applies the stages to those documents for which the expression is true.
func (t table[Row]) update(condition bson.M, stages ...bson.M) mongo.WriteModel {
	filter := bson.D{{Key: "_id", Value: in(t.ids)}, {Key: "$expr", Value: condition}}
	return mongo.NewUpdateManyModel().SetFilter(filter).SetUpdate(stages).SetHint(idIndex)
}

// overwrite is the stage that sets the fields of each of the expressions' values.
func overwrite(fields ...bson.M) bson.M {
	parts := bson.A{"$$ROOT"}
	for _, f := range fields {
		parts = append(parts, f)
	}
	return bson.M{"$replaceWith": bson.M{"$mergeObjects": parts}}
}

func mapped[T, U any](values []T, f func(T) U) []U {
	results := make([]U, len(values))
	for i, v := range values {
		results[i] = f(v)
	}
	return results
}
