package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
)

const (
	holdLong = `{"name":"a","ttlMs":3600000}`
	waitLong = `{"name":"a","ttlMs":3600000,"waitMs":3600000}`
)

func TestOnlyTheTicketExtendsAndReleasesThroughAnyReplica(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	one, other := startReplica(t, uri), startReplica(t, uri)
	first := one.post(200, "acquire", `{"name":"a","ttlMs":600000,"owner":"me","value":"v"}`)
	one.shutDown()

	if a := other.post(409, "acquire", `{"name":"a","owner":"me"}`); a.Code != "locked" {
		t.Errorf("a second acquire got %+v", a)
	}
	before := other.await(1, 0).Holders[0]
	if before.Owner != "me" || before.Value != "v" || before.FenceToken != first.FenceToken {
		t.Errorf("the holder is %+v, and the grant was %+v", before, first)
	}
	garbled := first.Ticket[:len(first.Ticket)-3]
	if a := other.post(400, "release", `{"ticket":%q}`, garbled); a.Code != "bad_ticket" || strings.Contains(a.Message, garbled) {
		t.Errorf("a garbled ticket got %+v", a)
	}
	extended := other.post(200, "extend", `{"ticket":%q,"ttlMs":3600000}`, first.Ticket)
	if extended.FenceToken != first.FenceToken || extended.Name != "a" || extended.ValidForMs <= first.ValidForMs {
		t.Errorf("extended %+v to %+v", first, extended)
	}
	if after := other.await(1, 0).Holders[0]; after.ExpiresAt.Sub(before.ExpiresAt) < 49*time.Minute {
		t.Errorf("the expiry went from %v to %v", before.ExpiresAt, after.ExpiresAt)
	}

	other.post(204, "release", `{"ticket":%q}`, first.Ticket)
	second := other.post(200, "acquire", holdLong)
	other.post(410, "release", `{"ticket":%q}`, first.Ticket)
	other.post(410, "extend", `{"ticket":%q,"ttlMs":1000}`, first.Ticket)
	if holder := other.await(1, 0).Holders[0]; holder.FenceToken != second.FenceToken || second.FenceToken <= first.FenceToken {
		t.Errorf("after token %d came %d, and %d holds", first.FenceToken, second.FenceToken, holder.FenceToken)
	}
}

func TestSharedLocksAndPermits(t *testing.T) {
	t.Parallel()
	r := startReplica(t, mongotest.URI(t))
	for _, step := range []struct {
		status int
		fields string
	}{
		{200, `"name":"x/read","shared":true`}, {200, `"name":"x/read","shared":true`}, {409, `"name":"x/read","waitMs":50`},
		{200, `"name":"x/sem","size":3,"permits":2`}, {409, `"name":"x/sem","size":3,"permits":2`}, {200, `"name":"x/sem","size":3`},
		{200, `"name":"y"`},
	} {
		r.post(step.status, "acquire", `{"ttlMs":3600000,%s}`, step.fields)
	}
	first := r.call(http.MethodGet, "/v1/locks?prefix=x/&limit=1", "")
	second := r.call(http.MethodGet, "/v1/locks?prefix=x/&after="+first.Next, "")
	if len(first.Locks) != 1 || len(second.Locks) != 1 || second.Next != "" {
		t.Fatalf("the pages are %+v and %+v", first.page, second.page)
	}
	if read, sem := first.Locks[0].Holders, second.Locks[0].Holders; len(read) != 2 || !read[1].Shared || sem[0].Permits != 2 || sem[0].Size != 3 {
		t.Errorf("the holders are %+v and %+v", read, sem)
	}
}

func TestAClientThatHangsUpWhileWaitingLeavesNoClaim(t *testing.T) {
	t.Parallel()
	r := startReplica(t, mongotest.URI(t))
	r.post(200, "acquire", holdLong)
	ctx, hangUp := context.WithCancel(t.Context())
	r.later(ctx, waitLong)
	r.await(1, 1)
	hangUp()
	r.await(1, 0)
}

func TestAClientThatHangsUpAsItIsGrantedLeavesNoClaim(t *testing.T) {
	t.Parallel()
	network, uri := faultnet.New(), mongotest.URI(t)
	r, observer := startReplica(t, uri, network.Options()), startReplica(t, uri)
	// The first write acquires, and the second hands over.
	acquiring := network.HoldReply("findAndModify")
	ctx, hangUp := context.WithCancel(t.Context())
	r.later(ctx, holdLong)
	mongotest.Receive(t, "the acquire", acquiring.Caught())
	handing := network.HoldReply("findAndModify")
	defer handing.Release()
	acquiring.Release()
	mongotest.Receive(t, "the hand-over", handing.Caught())
	hangUp()
	observer.await(0, 0)
}

func TestAClaimLostBeforeTheHandOverIsStillAWaiters(t *testing.T) {
	t.Parallel()
	for code, lose := range map[string]func(ctx context.Context, uri string, observer *replica) error{
		"": func(ctx context.Context, uri string, observer *replica) error {
			return mongotest.Connect(observer.t, uri).Collection("locks").FindOneAndDelete(ctx, bson.M{"_id": "a"}).Err()
		},
		"revoked": func(ctx context.Context, _ string, observer *replica) error {
			return observer.locks.Revoke(ctx, "a", observer.await(1, 0).Holders[0].FenceToken)
		},
	} {
		network, uri := faultnet.New(), mongotest.URI(t)
		r, observer := startReplica(t, uri, network.Options()), startReplica(t, uri)
		acquiring := network.HoldReply("findAndModify")
		waiter := r.later(t.Context(), waitLong)
		mongotest.Receive(t, "the acquire", acquiring.Caught())
		err := lose(t.Context(), uri, observer)
		acquiring.Release()
		if a := mongotest.Receive(t, "the answer", waiter); err != nil || a.Code != code || (a.Ticket == "") != (code != "") {
			t.Errorf("got %+v and %v, want the code %q", a, err, code)
		}
	}
}

func TestAGrantCountsFromTheRequest(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		locks, _ := mongolock.NewInMemory()
		r := startInMemory(t, locks)
		// Nine tenths of the TTL and all of the wait, less a thousandth.
		if a := r.post(200, "acquire", `{"name":"a","ttlMs":10000}`); a.ValidForMs != 8991 {
			t.Errorf("validForMs is %d without a wait", a.ValidForMs)
		}
		sent := time.Now()
		a := r.post(200, "acquire", `{"name":"a","ttlMs":100000,"waitMs":60000}`)
		waited := time.Since(sent)
		if want := ((waited + 90*time.Second) * 999 / 1000).Milliseconds(); waited < 10*time.Second || a.ValidForMs != want {
			t.Errorf("validForMs is %d after a wait of %v, want %d", a.ValidForMs, waited, want)
		}
	})
}

func TestAGrantEndsBeforeTheNextBegins(t *testing.T) {
	t.Parallel()
	r := startReplica(t, mongotest.URI(t))
	sent := time.Now()
	first := r.post(200, "acquire", `{"name":"a","ttlMs":1000,"waitMs":3600000}`)
	r.post(200, "acquire", waitLong)
	since := r.await(1, 0).Holders[0].Since // The server is on this machine, and so has its clock.
	if until := sent.Add(time.Duration(first.ValidForMs) * time.Millisecond); !until.Before(since) {
		t.Errorf("the first was told it held until %v, and the second was granted at %v", until, since)
	}
}

func TestShutdownTurnsWaitersAway(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	one, other := startReplica(t, uri), startReplica(t, uri)
	one.post(200, "acquire", holdLong)
	waiter := one.later(t.Context(), waitLong)
	other.await(1, 1)
	one.shutDown()
	if a := mongotest.Receive(t, "the answer", waiter); a.Status != 503 || a.Code != "unavailable" {
		t.Errorf("the waiter got %+v", a)
	}
	other.await(1, 0)
}

func TestAFullReplicaRefusesNewClientsAndServesHolders(t *testing.T) {
	t.Parallel()
	r := startReplica(t, mongotest.URI(t))
	held := r.post(200, "acquire", holdLong)
	if err := r.clients.Acquire(t.Context(), MaxClients); err != nil {
		t.Fatal(err)
	}
	defer r.clients.Release(MaxClients)
	r.post(503, "acquire", `{"name":"b"}`)
	r.post(200, "extend", `{"ticket":%q,"ttlMs":1000}`, held.Ticket)
	r.post(204, "release", `{"ticket":%q}`, held.Ticket)
}

func TestBadRequestsNameTheirCauseAndTakeNothing(t *testing.T) {
	t.Parallel()
	r := startReplica(t, mongotest.URI(t))
	const acquire = "POST /v1/locks/acquire"
	for _, c := range []struct{ route, body, want string }{
		{acquire, ``, "400 invalid: send one JSON object"},
		{acquire, `name=a`, "400 invalid: send one JSON object"},
		{acquire, `["a"]`, "400 invalid: send one JSON object"},
		{acquire, `{"name":"a"}{}`, "nothing after it"},
		{acquire, `{}`, "400 invalid"},
		{acquire, `{"name":"a","ttl":30}`, `unknown field "ttl"`},
		{acquire, `{"name":"a","ttlMs":"30s"}`, "ttlMs cannot be this string"},
		{acquire, `{"name":"a","ttlMs":30}`, "ttlMs is 30, and must be from 1000"},
		{acquire, `{"name":"a","ttlMs":0}`, "ttlMs is 0"},
		{acquire, `{"name":"a","waitMs":9223372036854775807}`, "must be from 0 to 3600000"},
		{acquire, `{"name":"a","permits":2}`, "permits needs size"},
		{acquire, `{"name":"a","permits":3,"size":2}`, "400 invalid"},
		{acquire, `{"name":"a","size":0}`, "400 invalid"},
		{acquire, `{"name":"a","shared":true,"size":2}`, "not both"},
		{acquire, "{\"name\":\"caf\xe9\"}", "UTF-8"},
		{acquire, `{"name":"` + strings.Repeat("n", 513) + `"}`, "512"},
		{acquire, `{"name":"a","value":"` + strings.Repeat("v", maxBody) + `"}`, "413 too_large"},
		{"POST /v1/locks/extend", `{"ticket":"t"}`, "ttlMs is missing"},
		{"POST /v1/locks/release", `{}`, "400 bad_ticket"},
		{"GET /v1/locks/inspect", ``, "400 invalid"},
		{"GET /v1/locks?prefix=100%", ``, "percent-encode"},
		{"GET /v1/locks?limit=1001", ``, "400 invalid"},
		{"GET /v1/locks/socket", ``, "WebSocket"},
		{"GET /v1/locks/acquire", ``, "404 not_found"},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		a := r.call(method, path, c.body)
		if got := fmt.Sprintf("%d %s: %s", a.Status, a.Code, a.Message); !strings.Contains(got, c.want) {
			t.Errorf("%s %.60s: got %q, want %q", c.route, c.body, got, c.want)
		}
	}
	if a := r.call(http.MethodGet, "/v1/locks", ""); a.Locks == nil || len(a.Locks) > 0 {
		t.Errorf("the locks are %#v, want an empty list", a.Locks)
	}
	r.post(200, "acquire", "\ufeff{\"name\":\"a\"}\r\n") // as some editors save it
}
