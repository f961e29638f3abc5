package main

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.uber.org/zap"

	"github.com/tenure/tenure/mongolock"
)

func openOursWithGroupCommit(ctx context.Context, t *trial, count bool) (locker, error) {
	locks, err := t.locks(ctx, count, mongolock.WithGroupCommit())
	return lockerOf(locks), err
}

// openOursOnNewNames never takes a name twice, as with a lock for each payment.
func openOursOnNewNames(ctx context.Context, t *trial, count bool) (locker, error) {
	open, err := openOurs(ctx, t, count)
	return func(string) (mutex, error) {
		var current mutex
		return mutex{
			lock: func(ctx context.Context) (err error) {
				if current, err = open(rand.Text()); err != nil {
					return err
				}
				return current.lock(ctx)
			},
			unlock: func(ctx context.Context) error { return current.unlock(ctx) },
		}, nil
	}, err
}

// openFloor is no lock: it makes the two majority writes that any lock on MongoDB needs.
func openFloor(ctx context.Context, t *trial, count bool) (locker, error) {
	db, err := t.mongo(count)
	if err != nil {
		return nil, err
	}
	coll := db.Collection("floor")
	return func(name string) (mutex, error) {
		write := func(ctx context.Context) error {
			_, err := coll.UpdateByID(ctx, name, bson.M{"$inc": bson.M{"n": 1}}, options.UpdateOne().SetUpsert(true))
			return err
		}
		return mutex{write, write}, nil
	}, db.CreateCollection(ctx, coll.Name())
}

// openTextbook inserts to lock, deletes to unlock, and leaves a dead holder to a TTL index.
func openTextbook(ctx context.Context, t *trial, count bool) (locker, error) {
	db, err := t.mongo(count)
	if err != nil {
		return nil, err
	}
	coll := db.Collection("textbook")
	_, err = coll.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.M{"expiresAt": 1}, Options: options.Index().SetExpireAfterSeconds(0)})
	return func(name string) (mutex, error) {
		owner := rand.Text()
		return mutex{
			lock: func(ctx context.Context) error {
				for {
					_, err := coll.InsertOne(ctx, bson.M{"_id": name, "owner": owner, "expiresAt": time.Now().Add(mongolock.DefaultTTL)})
					if !mongo.IsDuplicateKeyError(err) {
						return err
					}
					if err := sleep(ctx, 100*time.Millisecond); err != nil {
						return err
					}
				}
			},
			unlock: func(ctx context.Context) error {
				res, err := coll.DeleteOne(ctx, bson.M{"_id": name, "owner": owner})
				if err == nil && res.DeletedCount != 1 {
					return errors.New("the lock was lost")
				}
				return err
			},
		}, nil
	}, err
}

func openEtcd(ctx context.Context, t *trial, _ bool) (locker, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: t.addrs, Context: ctx, Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	t.onClose(func() { _ = client.Close() })
	return func(name string) (mutex, error) {
		// Mutexes that share a session do not exclude each other.
		session, err := concurrency.NewSession(client, concurrency.WithTTL(int(mongolock.DefaultTTL.Seconds())))
		if err != nil {
			return mutex{}, err
		}
		t.onClose(session.Orphan)
		m := concurrency.NewMutex(session, name)
		return mutex{m.Lock, m.Unlock}, nil
	}, nil
}

func openRedsync(_ context.Context, t *trial, _ bool) (locker, error) {
	var pools []redsyncredis.Pool
	for _, addr := range t.addrs {
		client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 100}) // as MongoDB's driver has
		t.onClose(func() { _ = client.Close() })
		pools = append(pools, goredis.NewPool(client))
	}
	rs := redsync.New(pools...)
	return func(name string) (mutex, error) {
		m := rs.NewMutex(name, redsync.WithExpiry(mongolock.DefaultTTL), redsync.WithTries(math.MaxInt32))
		return mutex{m.LockContext, func(ctx context.Context) error {
			if ok, err := m.UnlockContext(ctx); !ok {
				return errors.Join(errors.New("the lock was lost"), err)
			}
			return nil
		}}, nil
	}, nil
}
