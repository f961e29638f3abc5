package mongostore

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/runner/internal/store"
)

// A pause is a document of the meta collection, whose id is pausePrefix and the job's name. All such
// ids are below afterPauses.
const pausePrefix, afterPauses = "pause:", "pause;"

// PauseJob implements store.Pauses.
func (m *Store) PauseJob(ctx context.Context, p store.Pause) error {
	update := bson.M{"$set": bson.M{"note": p.Note}, "$setOnInsert": bson.M{"job": p.Job, "since": p.Since}}
	_, err := m.meta.UpdateOne(driver.WithoutSession(ctx), bson.M{"_id": pausePrefix + p.Job}, update, options.UpdateOne().SetUpsert(true))
	return err
}

// ResumeJob implements store.Pauses.
func (m *Store) ResumeJob(ctx context.Context, job string) error {
	_, err := m.meta.DeleteOne(driver.WithoutSession(ctx), bson.M{"_id": pausePrefix + job})
	return err
}

// PausedJobs implements store.Pauses.
func (m *Store) PausedJobs(ctx context.Context) (map[string]store.Pause, error) {
	pauses, err := findAll[store.Pause](ctx, m.meta, bson.M{"_id": bson.M{"$gt": pausePrefix, "$lt": afterPauses}}, options.Find())
	byJob := make(map[string]store.Pause, len(pauses))
	for _, p := range pauses {
		byJob[p.Job] = p
	}
	return byJob, err
}
