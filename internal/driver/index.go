package driver

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// An Index is one that a collection has, or should have.
type Index struct {
	Name    string `bson:"name"` // empty for the server's default
	Keys    bson.D `bson:"key"`
	Unique  bool   `bson:"unique"`
	Partial bson.D `bson:"partialFilterExpression"`

	// ExpireAfter is nil unless this is a TTL index. See [Seconds].
	ExpireAfter *float64 `bson:"expireAfterSeconds"`

	// These are only read.
	Sparse    bool `bson:"sparse"`
	Hidden    bool `bson:"hidden"`
	Collation struct {
		Locale string `bson:"locale"`
	} `bson:"collation"`
}

// Seconds returns d as a value for [Index.ExpireAfter].
func Seconds(d time.Duration) *float64 { return new(d.Seconds()) }

// Collated reports whether different strings can be equal in the index.
func (x Index) Collated() bool { return x.Collation.Locale != "" && x.Collation.Locale != "simple" }

// Serves reports whether x does all that want would, and no more than that to
// the documents. Its name does not count.
func (x Index) Serves(want Index) bool {
	// An index on all documents serves a query as well as one on some, and a
	// document without the field neither expires nor is missed.
	onlyPresent := len(want.Keys) == 1 && same(want.Partial, bson.D{{Key: want.Keys[0].Key, Value: bson.D{{Key: "$exists", Value: true}}}})
	wider := x.Partial == nil && !want.Unique && (want.ExpireAfter == nil || onlyPresent)
	sameExpiry := (x.ExpireAfter == nil) == (want.ExpireAfter == nil) && (x.ExpireAfter == nil || *x.ExpireAfter == *want.ExpireAfter)
	return same(x.Keys, want.Keys) && x.Unique == want.Unique && sameExpiry && (wider || same(x.Partial, want.Partial)) &&
		!x.Hidden && !x.Collated() && (!x.Sparse || onlyPresent)
}

// same compares documents as the server does, to which 1 and 1.0 are equal.
func same(a, b bson.D) bool {
	rawA, errA := bson.Marshal(append(bson.D{}, a...))
	rawB, errB := bson.Marshal(append(bson.D{}, b...))
	return errA == nil && errB == nil && sameElements(rawA, rawB)
}

func sameElements(a, b bson.Raw) bool {
	as, _ := a.Elements()
	bs, _ := b.Elements()
	return slices.EqualFunc(as, bs, func(a, b bson.RawElement) bool {
		x, y := a.Value(), b.Value()
		m, isNumber := x.AsFloat64OK()
		n, bothNumbers := y.AsFloat64OK()
		switch {
		case a.Key() != b.Key():
			return false
		case isNumber && bothNumbers:
			return m == n
		case x.Type == y.Type && (x.Type == bson.TypeEmbeddedDocument || x.Type == bson.TypeArray):
			return sameElements(x.Value, y.Value)
		}
		return x.Equal(y)
	})
}

// ListIndexes returns the indexes of coll, which are none if it does not exist.
func ListIndexes(ctx context.Context, coll *mongo.Collection) ([]Index, error) {
	ctx = WithoutSession(ctx)
	cursor, err := coll.Indexes().List(ctx)
	if err != nil {
		return nil, err
	}
	defer cursor.Close(ctx)
	var indexes []Index
	for cursor.Next(ctx) {
		var x Index
		// The collection's codecs are the caller's.
		if err := bson.Unmarshal(cursor.Current, &x); err != nil {
			return nil, err
		}
		indexes = append(indexes, x)
	}
	return indexes, cursor.Err()
}

// EnsureIndexes creates those of the wanted indexes that no index of coll serves
// for, and waits until they are built.
//
// It is no error if the user may not. It then returns the indexes that are
// lacking, or all if the user may not list them either, and the caller decides
// whether it can do without.
func EnsureIndexes(ctx context.Context, coll *mongo.Collection, wanted ...Index) (lacking []Index, _ error) {
	present, err := ListIndexes(ctx, coll)
	if err != nil && !Unauthorized(err) {
		return nil, fmt.Errorf("list the indexes of %s: %w", coll.Name(), err)
	}
	var models []mongo.IndexModel
	for _, want := range wanted {
		if !slices.ContainsFunc(present, func(x Index) bool { return x.Serves(want) }) {
			lacking, models = append(lacking, want), append(models, want.model())
		}
	}
	if len(lacking) == 0 {
		return nil, nil
	}
	switch _, err = coll.Indexes().CreateMany(WithoutSession(ctx), models); {
	case err == nil:
		return nil, nil
	case Unauthorized(err):
		return lacking, nil
	case HasCode(err, CodeIndexOptionsConflict, CodeIndexKeySpecsConflict):
		return nil, fmt.Errorf("create the indexes of %s; drop the one that conflicts, and it is made anew: %w", coll.Name(), err)
	}
	return nil, fmt.Errorf("create the indexes of %s: %w", coll.Name(), err)
}

func (x Index) model() mongo.IndexModel {
	opts := options.Index()
	if x.Name != "" {
		opts.SetName(x.Name)
	}
	if x.Unique {
		opts.SetUnique(true)
	}
	if x.Partial != nil {
		opts.SetPartialFilterExpression(x.Partial)
	}
	if x.ExpireAfter != nil {
		opts.SetExpireAfterSeconds(int32(*x.ExpireAfter))
	}
	return mongo.IndexModel{Keys: x.Keys, Options: opts}
}
