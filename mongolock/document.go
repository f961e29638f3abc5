package mongolock

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// formatVersion is stored in every lock document as lockFormat. Raise it for
// any change that older clients must not work with. They refuse a higher one.
const formatVersion = 1

type storedLock struct {
	Name       string                 `bson:"_id"`
	FenceToken int64                  `bson:"fenceToken"`
	UpdatedAt  time.Time              `bson:"updatedAt"`
	ExpiresAt  time.Time              `bson:"expiresAt"`
	Claims     map[string]storedClaim `bson:"claims"`
	Now        time.Time              `bson:"now"` // added by a projection
}

type storedClaim struct {
	Token      int64      `bson:"token,omitempty"`
	Owner      string     `bson:"owner"`
	Weight     int64      `bson:"weight"`
	Limit      int64      `bson:"limit,omitempty"`
	Value      string     `bson:"value,omitempty"`
	QueuedAt   time.Time  `bson:"queuedAt,omitempty"`
	AcquiredAt time.Time  `bson:"acquiredAt,omitempty"`
	ExpiresAt  time.Time  `bson:"expiresAt,omitempty"`
	Revoked    bool       `bson:"revoked,omitempty"`
	Holding    []claimKey `bson:"holding,omitempty"`
}

// encodeClaim rounds the expiry up to the millisecond that BSON keeps.
func encodeClaim(c *claim) storedClaim {
	return storedClaim{
		Token: c.token, Owner: c.owner, Weight: c.Weight, Limit: c.Limit, Value: c.value, Revoked: c.revoked, Holding: c.holding,
		QueuedAt: c.queuedAt, AcquiredAt: c.acquiredAt, ExpiresAt: c.expiresAt.Add(time.Millisecond - 1).Truncate(time.Millisecond),
	}
}

// labels is the part of the request's claim that does not depend on the queue or the time.
func (req request) labels() storedClaim {
	return storedClaim{Owner: req.owner, Weight: req.Weight, Limit: req.Limit, Value: req.value, Holding: req.holding}
}

var errForeign = fmt.Errorf("%w: the document under this name is not a lock; give locks a collection of their own", ErrBadDocument)

// decodeRecord does not use the collection's codecs, which are the caller's.
func decodeRecord(raw bson.Raw) (*record, error) {
	switch version, _ := raw.Lookup("lockFormat").AsInt64OK(); {
	case version > formatVersion:
		return nil, fmt.Errorf("%w: it has format %d, and this release reads format %d; upgrade this program", ErrBadDocument, version, formatVersion)
	case version != formatVersion:
		return nil, errForeign
	}
	var doc storedLock
	if err := bson.Unmarshal(raw, &doc); err != nil {
		// The error is left out because it would show a claim's id.
		return nil, fmt.Errorf("%w: a field has the wrong type; stop its users and delete it", ErrBadDocument)
	}
	rec := &record{name: doc.Name, fenceToken: doc.FenceToken, expiresAt: doc.ExpiresAt, now: doc.UpdatedAt, claims: make(queue, 0, len(doc.Claims))}
	if !doc.Now.IsZero() {
		rec.now = doc.Now
	}
	for id, c := range doc.Claims {
		rec.claims = append(rec.claims, &claim{
			share: share{c.Weight, c.Limit}, id: id, token: c.Token, owner: c.Owner, value: c.Value,
			queuedAt: c.QueuedAt, acquiredAt: c.AcquiredAt, expiresAt: c.ExpiresAt, revoked: c.Revoked, holding: c.Holding,
		})
	}
	slices.SortFunc(rec.claims, func(a, b *claim) int { return cmp.Compare(a.token, b.token) })
	return rec, nil
}
