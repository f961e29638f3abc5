package mongolock_test

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
)

// A property must hold on every store. a and b are two clients of one empty
// collection. It needs no failpoint, and nothing newer than MongoDB 6.0.
type property func(t *testing.T, a, b *mongolock.Client)

var properties = []property{
	oneOfManyRacersWins,
	withLockExcludes,
	withLockReleasesOnPanic,
	withLockReportsLoss,
	lapsedHolderCannotTouchSuccessor,
	tokensRise,
	deadHoldersAndWaitersLapse,
	textStaysText,
	renewalKeepsLease,
	extendNeverShortens,
	maxHoldEndsLease,
	releaseIgnoresCancellation,
	closeWakesWaitersAndReleases,

	waitersAreServedInOrder,
	manyWaitersInEachClientTakeTurns,
	tryDoesNotPassWaiters,
	givingUpLeavesNoClaim,
	cancellationAtGrantIsAllOrNothing,
	grantHasWholeTTL,
	readersShareAndWritersDoNotStarve,
	permitsStayWithinSize,
	smallerSizeGoverns,
	acquireAllIsAllOrNothing,
	acquireAllInAnyOrder,
	groupEndsWithAnyLease,
	reentryIsCounted,
	reentryNeedsOptionAndContext,

	ticketIsAdoptedOnce,
	waiterStaysBehindAdopter,
	unadoptedTicketLapses,
	ticketExtendsAndReleases,
	inspectDescribesClaims,
	listPagesByPrefix,
	watchSeesHoldersChange,
	revokeKeepsExclusion,
	revokedWaiterFails,
	deadlockIsReported,
	cycleWithWayOutIsNoDeadlock,
}

func (p property) name() string {
	name := runtime.FuncForPC(reflect.ValueOf(p).Pointer()).Name()
	return name[strings.LastIndex(name, ".")+1:]
}

// TestConformance runs on the in-memory store, on the shared server, which
// TENURE_TEST_MONGODB_URI may name, there with group commit too, and on a standalone server.
func TestConformance(t *testing.T) {
	t.Parallel()
	each := func(t *testing.T, run func(*testing.T, property)) {
		for _, p := range properties {
			t.Run(p.name(), func(t *testing.T) {
				t.Parallel()
				run(t, p)
			})
		}
	}
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		each(t, func(t *testing.T, p property) {
			bubble.Test(t, func(t *testing.T) {
				a, memory := mongolock.NewInMemory()
				p(t, closing(t, a), closing(t, memory.NewClient()))
			})
		})
	})
	t.Run("server", func(t *testing.T) {
		t.Parallel()
		each(t, func(t *testing.T, p property) {
			uri := mongotest.URI(t)
			p(t, dial(t, uri), dial(t, uri))
		})
	})
	t.Run("group commit", func(t *testing.T) {
		t.Parallel()
		each(t, func(t *testing.T, p property) {
			uri := mongotest.URI(t)
			grouping := func() *mongolock.Client {
				return open(t, mongotest.Connect(t, uri), mongolock.WithGroupCommit()).GroupEveryWrite()
			}
			p(t, grouping(), grouping())
		})
	})
	t.Run("standalone", func(t *testing.T) {
		t.Parallel()
		server := mongotest.Start(t, mongod.Standalone())
		each(t, func(t *testing.T, p property) {
			uri := mongotest.URIOn(t, server)
			p(t, dial(t, uri), dial(t, uri))
		})
	})
}
