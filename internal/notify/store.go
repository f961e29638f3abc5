package notify

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

const format = 1

var errSuperseded = errors.New("another replica has written the state of the notifications")

// A store has one state for each job. Every write is a compare-and-swap.
type store struct{ coll *mongo.Collection }

func (st store) load(ctx context.Context) (map[string]state, error) {
	var all []state
	cursor, err := st.coll.Find(ctx, bson.M{})
	if err == nil {
		err = cursor.All(ctx, &all)
	}
	states := map[string]state{}
	for _, s := range all {
		if states[s.Job] = s; s.Format > format {
			return nil, fmt.Errorf("%s has format %d; upgrade this program", st.coll.Name(), s.Format)
		}
	}
	return states, err
}

func (st store) save(ctx context.Context, s *state) error {
	filter, created := bson.M{"_id": s.Job, "rev": s.Rev}, s.Rev == ""
	s.Format, s.Rev = format, uuid.NewString()
	if created {
		_, err := st.coll.InsertOne(ctx, s)
		return err
	}
	result, err := st.coll.ReplaceOne(ctx, filter, s)
	if err == nil && result.MatchedCount == 0 {
		return errSuperseded
	}
	return err
}

func (st store) delete(ctx context.Context, s state) error {
	_, err := st.coll.DeleteOne(ctx, bson.M{"_id": s.Job, "rev": s.Rev})
	return err
}
