package mongolock

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/tenure/tenure/internal/driver"
)

// HandOver ends the lease here without freeing the name, and returns a ticket
// with which any client of the collection can carry on: see [Client.Adopt]. The
// claim keeps its token, and lapses one TTL from now unless it is adopted or
// extended. The ticket is URL-safe text, and a secret: its bearer has the lock.
//
// Finish the protected work first: the token does not fence the giver's late
// writes from the adopter's. Afterwards the lease's context has ended and
// Release does nothing. After an error other than [ErrLeaseLost], the lease is
// as it was.
func (l *Lease) HandOver(ctx context.Context, _ ...HandOverOption) (string, error) {
	h := l.hold
	if err := l.Extend(ctx, max(h.ttl, minTTL)); err != nil {
		return "", err
	}
	defer h.lock()()
	if l.err != nil {
		return "", l.err
	}
	if len(h.leases) > 1 {
		return "", failed("hand over", h.name, errors.New("it has been re-entered; release the other entries first"))
	}
	l.released, h.removed = true, true
	h.end(ErrReleased)
	return encodeTicket(h.client.store.identity(), h.claimRef), nil
}

// Adopt turns a ticket from [Lease.HandOver] into a lease with the same token.
// A ticket can be adopted once, and is worthless afterwards. One that is used,
// revoked or has lapsed fails with [ErrLeaseLost]; one that is garbled or for
// another collection, with [ErrBadTicket].
//
// The options for the TTL, renewal, owner, value and hold times apply as they
// do to Acquire. The lease keeps its mode, and its value unless one is given.
// If Adopt fails for want of the server, the claim may have been released.
func (c *Client) Adopt(ctx context.Context, ticket string, opts ...Option) (*Lease, error) {
	from, err := decodeTicket(c.store.identity(), ticket)
	if err != nil {
		return nil, fmt.Errorf("adopt: %w", err)
	}
	lease, err := c.adopt(ctx, from, opts)
	return lease, failed("adopt", from.name, err)
}

func (c *Client) adopt(ctx context.Context, from claimRef, opts []Option) (*Lease, error) {
	cfg, err := c.configure(from.name, opts)
	if err != nil {
		return nil, err
	}
	if cfg.kind != exclusive {
		return nil, invalid("an adopted lease keeps its mode; leave out Shared and WithPermits")
	}
	callCtx, leave, err := c.enter(driver.WithoutSession(ctx))
	if err != nil {
		return nil, err
	}
	defer leave()

	// The new id is what keeps the giver, and other bearers of the ticket, out.
	ext := extension{
		claimRef: claimRef{from.name, uuid.NewString(), from.token}, ttl: cfg.ttl, holds: true,
		adoption: &adoption{fromID: from.id, owner: cfg.owner, value: cfg.value},
	}
	// The local queue must stay, so that no attempt can arrive after the withdrawal.
	c.dispatcher.use(from.name, 1)
	defer c.dispatcher.use(from.name, -1)
	answer, maybeApplied, err := c.extendClaim(callCtx, ext)
	adopted, sent := answer.claim, answer.sent
	if err != nil && maybeApplied {
		c.withdraw(ctx, ext.claimRef, cfg.ttl)
	}
	switch {
	case err != nil:
		return nil, err
	case adopted == nil:
		return nil, lost(errTicketSpent)
	case passed(deadline(sent, cfg.ttl)):
		c.withdraw(ctx, ext.claimRef, cfg.ttl)
		return nil, lost(errExpired)
	}
	switch cfg.share = adopted.share; {
	case adopted.Limit == 0:
		cfg.kind = shared
	case adopted.Limit > 1:
		cfg.kind = permits
	}
	return c.grant(ctx, grant{ext.claimRef, deadline(sent, cfg.ttl), sent.Add(cfg.ttl / 3)}, cfg, false)
}

var errTicketSpent = errors.New("the ticket was adopted or released already, was revoked, or has lapsed")

// extendClaim extends a claim that has no lease here. The answer has no claim if
// that is no longer usable.
func (c *Client) extendClaim(ctx context.Context, ext extension) (a extendAnswer, maybeApplied bool, _ error) {
	err := retry(ctx, time.Now().Add(retryTime), func(timeout time.Duration) error {
		a = c.extend(ctx, &extendCall{extension: ext, timeout: timeout})
		maybeApplied = maybeApplied || !neverSent(a.err)
		return a.err
	})
	return a, maybeApplied, err
}

// ExtendTicket makes a claim that was handed over, and not adopted, last for at
// least ttl from now, and describes it. The ticket stays the same, so a service
// without state can use it as the lease's secret on any replica. Its bearer must
// keep the deadline itself, counting ttl from before the call. The errors are
// those of [Client.Adopt].
func (c *Client) ExtendTicket(ctx context.Context, ticket string, ttl time.Duration) (Claim, error) {
	ref, err := decodeTicket(c.store.identity(), ticket)
	if err != nil {
		return Claim{}, fmt.Errorf("extend: %w", err)
	}
	if err := checkTTL(ttl); err != nil {
		return Claim{}, failed("extend", ref.name, err)
	}
	ctx, leave, err := c.enter(ctx)
	if err != nil {
		return Claim{}, failed("extend", ref.name, err)
	}
	defer leave()
	answer, _, err := c.extendClaim(ctx, extension{claimRef: ref, ttl: ttl, holds: true})
	if err == nil && answer.claim == nil {
		err = lost(errTicketSpent)
	}
	if err != nil {
		return Claim{}, failed("extend", ref.name, err)
	}
	return answer.claim.describe(true, time.Time{}), nil
}

// ReleaseTicket frees a claim that was handed over and not adopted. Like
// [Lease.Release] it works with a context that has ended. The errors are those
// of [Client.Adopt], so a second call fails with [ErrLeaseLost].
func (c *Client) ReleaseTicket(ctx context.Context, ticket string) error {
	ref, err := decodeTicket(c.store.identity(), ticket)
	if err != nil {
		return fmt.Errorf("release: %w", err)
	}
	rec, err := c.read(detach(ctx), ref.name)
	if err != nil {
		return failed("release", ref.name, err)
	}
	_, unusable := rec.usable(ref)
	missing, err := c.remove(ctx, ref, retryTime).wait(cleanupTime(ctx, briefRetryTime))
	if missing || unusable != nil {
		err = lost(errTicketSpent)
	}
	return failed("release", ref.name, err)
}

// TicketName returns the name of the lock that a ticket is for, or fails with
// [ErrBadTicket]. It does not ask the server whether the ticket is still good.
func (c *Client) TicketName(ticket string) (string, error) {
	ref, err := decodeTicket(c.store.identity(), ticket)
	return ref.name, err
}

// A ticket is ticketPrefix and then, in base64: a checksum of the rest (4
// bytes), a checksum of the collection's name (4), the token (8), the claim's
// id (16) and the lock's name.
const (
	ticketPrefix = "tenure1_"
	ticketHeader = 32
)

func encodeTicket(collection string, ref claimRef) string {
	id := uuid.MustParse(ref.id)
	body := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(collection)))
	body = binary.BigEndian.AppendUint64(body, uint64(ref.token))
	body = append(append(body, id[:]...), ref.name...)
	sum := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(body))
	return ticketPrefix + base64.RawURLEncoding.EncodeToString(append(sum, body...))
}

// decodeTicket never puts the ticket in an error.
func decodeTicket(collection, ticket string) (claimRef, error) {
	garbled := fmt.Errorf("%w: it is garbled, or from a newer release; pass on what HandOver returned, whole", ErrBadTicket)
	text, ok := strings.CutPrefix(strings.TrimSpace(ticket), ticketPrefix)
	if !ok || len(text) > 2*(ticketHeader+maxNameLength) {
		return claimRef{}, garbled
	}
	data, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if err != nil || len(data) < ticketHeader || binary.BigEndian.Uint32(data) != crc32.ChecksumIEEE(data[4:]) {
		return claimRef{}, garbled
	}
	ref := claimRef{
		token: int64(binary.BigEndian.Uint64(data[8:])),
		id:    uuid.UUID(data[16:ticketHeader]).String(),
		name:  string(data[ticketHeader:]),
	}
	if checkName(ref.name) != nil {
		return claimRef{}, garbled
	}
	if binary.BigEndian.Uint32(data[4:]) != crc32.ChecksumIEEE([]byte(collection)) {
		return claimRef{}, fmt.Errorf("%w: it is for another collection than %q; use a client of the one that it came from", ErrBadTicket, collection)
	}
	return ref, nil
}
