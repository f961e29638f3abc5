// Package output stores all that an attempt at a command prints, in order and by
// stream, in a collection beside the runs.
//
// An output is a sequence of chunks, which are inserted in order and never
// changed. Its run holds its id, and it is deleted once that run is gone.
package output

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/driver"
)

const format = 1

// A chunk is one document. Every query names the run, which is the shard key.
type chunk struct {
	ID     string `bson:"_id"` // see chunkID
	Format int    `bson:"v"`
	Run    string `bson:"run"`
	// Omitted counts the bytes of output that came before Frames, and are not stored.
	Omitted int64 `bson:"omitted,omitempty"`
	// Frames is pieces of output, each after a uvarint: twice its length, plus 1 for stderr.
	Frames []byte `bson:"frames"`
	Last   bool   `bson:"last,omitempty"`
	// CheckAt, in the first chunk, is when to ask whether the run is still there.
	CheckAt time.Time `bson:"checkAt,omitempty"`
}

func chunkID(output string, seq int) string { return fmt.Sprintf("%s/%08x", output, seq) }

// chunksFrom selects an output's chunks from one on.
func chunksFrom(run, output string, seq int) bson.M {
	return bson.M{"run": run, "_id": bson.M{"$gte": chunkID(output, seq), "$lt": output + "/g"}}
}

// A Store is the outputs of one namespace.
type Store struct{ coll *mongo.Collection }

// NewStore sends no command, and so creates nothing.
func NewStore(db *mongo.Database, namespace string) *Store {
	return &Store{connect.Collection(db, namespace, "output")}
}

// Name returns the name of the collection.
func (s *Store) Name() string { return s.coll.Name() }

// Prepare creates the collection's index, and reports false if the user may not.
func (s *Store) Prepare(ctx context.Context) (bool, error) {
	lacking, err := driver.EnsureIndexes(ctx, s.coll, driver.Index{
		Name: "check", Keys: bson.D{{Key: "checkAt", Value: 1}}, Partial: bson.D{{Key: "checkAt", Value: bson.D{{Key: "$exists", Value: true}}}},
	})
	return err == nil && len(lacking) == 0, err
}

// A Piece is bytes of one stream, or else the place where Omitted bytes are missing.
type Piece struct {
	Data    []byte
	Stderr  bool
	Omitted int64
}

// A Reader reads one output, also while it is being written.
type Reader struct {
	store       *Store
	run, output string
	next        int
	whole       bool
}

// NewReader returns a reader of the output with an id, which belongs to the run.
func (s *Store) NewReader(run, output string) *Reader {
	return &Reader{store: s, run: run, output: output}
}

// Begun reports whether any of the output has been read.
func (r *Reader) Begun() bool { return r.next > 0 }

// Whole reports whether the end of the output has been read.
func (r *Reader) Whole() bool { return r.whole }

// Read gives take whatever has been stored since the last call.
func (r *Reader) Read(ctx context.Context, take func(Piece) error) error {
	// Whole pages, and no open cursor: take may block for as long as a pager is open.
	const page = 16
	for !r.whole {
		chunks, err := r.store.find(ctx, chunksFrom(r.run, r.output, r.next), options.Find().SetSort(bson.M{"_id": 1}).SetLimit(page))
		if err != nil {
			return fmt.Errorf("read the output of run %q: %w", r.run, err)
		}
		for _, c := range chunks {
			if err := c.pieces(take); err != nil {
				return err
			}
			r.next, r.whole = r.next+1, c.Last
		}
		if len(chunks) < page {
			break
		}
	}
	return nil
}

func (c chunk) pieces(take func(Piece) error) (err error) {
	if c.Format > format {
		return fmt.Errorf("the output of run %q has format %d; upgrade this program", c.Run, c.Format)
	}
	if c.Omitted > 0 {
		err = take(Piece{Omitted: c.Omitted})
	}
	for rest := c.Frames; len(rest) > 0 && err == nil; {
		header, n := binary.Uvarint(rest)
		if n <= 0 || header/2 > uint64(len(rest)-n) {
			return fmt.Errorf("the output of run %q is damaged in chunk %q", c.Run, c.ID)
		}
		end := n + int(header/2)
		rest, err = rest[end:], take(Piece{Data: rest[n:end], Stderr: header%2 == 1})
	}
	return err
}

// commandTimeout bounds one command. A frozen primary holds a call, while a new one finds its successor.
const commandTimeout = 20 * time.Second

func (s *Store) find(ctx context.Context, filter bson.M, opts *options.FindOptionsBuilder) (chunks []chunk, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cursor, err := s.coll.Find(ctx, filter, opts)
	if err == nil {
		err = cursor.All(ctx, &chunks)
	}
	return chunks, err
}

// insert tries until the chunk is stored, ctx ends, or trying again is no use.
func (s *Store) insert(ctx context.Context, c chunk) error {
	for pauses := 0; ; pauses++ {
		try, cancel := context.WithTimeout(ctx, commandTimeout)
		_, err := s.coll.InsertOne(try, c)
		cancel()
		if err == nil || mongo.IsDuplicateKeyError(err) {
			return nil
		}
		if again := driver.Transient(err) || errors.Is(err, context.DeadlineExceeded); !again || !driver.Sleep(ctx, driver.Backoff(pauses, time.Second)) {
			return err
		}
	}
}

// Sweep deletes the outputs whose runs are gone. A TTL index could not do that:
// a run stays while it is unfinished, for three more ticks, and after a retry.
// Of a run that exists, Sweep asks again when recheck has passed.
func (s *Store) Sweep(ctx context.Context, now time.Time, recheck time.Duration, exists func(ctx context.Context, run string) (bool, error)) error {
	const page = 500
	for {
		firsts, err := s.find(ctx, bson.M{"checkAt": bson.M{"$lte": now}}, options.Find().SetLimit(page).SetProjection(bson.M{"run": 1}))
		for i := 0; err == nil && i < len(firsts); i++ {
			err = s.sweepOne(ctx, firsts[i], now.Add(recheck), exists)
		}
		if err != nil || len(firsts) < page {
			return err
		}
	}
}

func (s *Store) sweepOne(ctx context.Context, first chunk, next time.Time, exists func(context.Context, string) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	filter := bson.M{"run": first.Run, "_id": first.ID}
	kept, err := exists(ctx, first.Run)
	if err != nil {
		return err
	}
	if kept {
		_, err = s.coll.UpdateOne(ctx, filter, bson.M{"$set": bson.M{"checkAt": next}})
		return err
	}
	// The first chunk goes last, since only it leads to the others.
	output, _, _ := strings.Cut(first.ID, "/")
	if _, err = s.coll.DeleteMany(ctx, chunksFrom(first.Run, output, 1)); err == nil {
		_, err = s.coll.DeleteOne(ctx, filter)
	}
	return err
}
