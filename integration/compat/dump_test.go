//go:build unix

package compat

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/mongotest"
)

// A dump is a database as lines of canonical Extended JSON. The first is the time of the dump,
// and each other is a dumpLine.
type dumpLine struct {
	Collection string   `bson:"collection"`
	Index      bson.Raw `bson:"index,omitempty"`
	Document   bson.Raw `bson:"document,omitempty"`
}

// releaseDB returns an empty database whose name is always the same, as tickets need.
func releaseDB(t *testing.T, commit string) (uri string, db *mongo.Database) {
	uri = mongotest.URI(t)
	db = mongotest.Connect(t, uri).Client().Database("tenure_test_" + commit[:7])
	check(t, db.Drop(t.Context()))
	t.Cleanup(func() { check(t, db.Drop(context.Background())) })
	return uri, db
}

func dump(t *testing.T, db *mongo.Database) []string {
	ctx := t.Context()
	lines := []string{time.Now().UTC().Format(time.RFC3339)}
	add := func(line dumpLine) { lines = append(lines, string(must(bson.MarshalExtJSON(line, true, false))(t))) }
	for _, name := range slices.Sorted(slices.Values(must(db.ListCollectionNames(ctx, bson.M{}))(t))) {
		var indexes, documents []bson.Raw
		check(t, must(db.Collection(name).Indexes().List(ctx))(t).All(ctx, &indexes))
		check(t, must(db.Collection(name).Find(ctx, bson.M{}))(t).All(ctx, &documents))
		for _, index := range indexes {
			add(dumpLine{Collection: name, Index: index})
		}
		for _, document := range documents {
			add(dumpLine{Collection: name, Document: document})
		}
	}
	return lines
}

// restore loads a dump as if it had been made a moment ago, so that its leases and sleeps are
// still under way. It returns how far it has moved every time, which is whole seconds.
func restore(t *testing.T, db *mongo.Database, lines []string) time.Duration {
	parse := func(text string) (line dumpLine) {
		check(t, bson.UnmarshalExtJSON([]byte(text), true, &line))
		return line
	}
	indexes, documents := map[string][]bson.Raw{}, map[string][]bson.Raw{}
	for _, text := range lines[1:] {
		if line := parse(text); line.Index != nil {
			indexes[line.Collection] = append(indexes[line.Collection], line.Index)
		}
	}
	for name, specs := range indexes {
		check(t, db.RunCommand(t.Context(), bson.D{{Key: "createIndexes", Value: name}, {Key: "indexes", Value: specs}}).Err())
	}
	age := time.Since(must(time.Parse(time.RFC3339, lines[0]))(t)).Truncate(time.Second)
	for _, text := range lines[1:] {
		if line := parse(shift(text, age)); line.Document != nil {
			documents[line.Collection] = append(documents[line.Collection], line.Document)
		}
	}
	for name, all := range documents {
		must(db.Collection(name).InsertMany(t.Context(), all))(t)
	}
	return age
}

// Both match only times of this century, and so not those that stand for "never" and "not set".
var (
	bsonTime = regexp.MustCompile(`(\{"\$date":\{"\$numberLong":")(\d{13})"`)
	textTime = regexp.MustCompile(`20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d`)
)

// shift moves the times in JSON, also those that are part of a scheduled run's id.
func shift(text string, by time.Duration) string {
	text = bsonTime.ReplaceAllStringFunc(text, func(match string) string {
		parts := bsonTime.FindStringSubmatch(match)
		millis, _ := strconv.ParseInt(parts[2], 10, 64)
		return parts[1] + strconv.FormatInt(millis+by.Milliseconds(), 10) + `"`
	})
	return textTime.ReplaceAllStringFunc(text, func(match string) string {
		const layout = "2006-01-02T15:04:05"
		at, _ := time.Parse(layout, match)
		return at.Add(by).Format(layout)
	})
}
