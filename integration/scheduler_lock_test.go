//go:build linux

package integration

import (
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tenure/tenure/internal/mongotest"
)

// lock starts "scheduler lock name" with a shell script.
func (c *cluster) lock(script string, flags ...string) *process {
	c.t.Helper()
	return c.start(slices.Concat([]string{"lock", "name"}, flags, []string{"--", "sh", "-c", script})...)
}

const holdUntilFinish = "echo >>held; until [ -e finish ]; do sleep 0.05; done"

type lockList struct {
	Locks []struct{ Holders, Waiters []struct{ Token int64 } }
}

func (c *cluster) awaitWaiters(n int) {
	c.t.Helper()
	mongotest.Eventually(c.t, strconv.Itoa(n)+" waiters", func() bool {
		locks := ask[lockList](c, "locks").Locks
		return len(locks) == 1 && len(locks[0].Waiters) == n
	})
}

func TestLockExcludesAndItsTokensRise(t *testing.T) {
	c := newCluster(t, "")
	c.write("counter", "0\n")
	var all []*process
	for range 6 {
		all = append(all, c.lock("n=$(cat counter); sleep 0.1; echo $((n + 1)) >counter; echo $SCHEDULER_FENCE_TOKEN >>tokens"))
	}
	for _, p := range all {
		p.wantExit(0)
	}
	tokens := c.lines("tokens")
	if got := c.lines("counter")[0]; got != "6" || !slices.IsSorted(tokens) || len(slices.Compact(slices.Clone(tokens))) != 6 {
		t.Errorf("the counter is %s and the tokens are %v, want 6 and six that rise", got, tokens)
	}
}

func TestLockAdmitsAsManyAsItsModeAllows(t *testing.T) {
	for mode, refused := range map[string]string{"--shared": "--shared=false", "--permits=2": "--permits=2"} {
		t.Run(strings.TrimPrefix(mode, "--"), func(t *testing.T) {
			c := newCluster(t, "")
			first, second := c.lock(holdUntilFinish, mode), c.lock(holdUntilFinish, mode)
			c.awaitLines("held", 2)
			c.lock("echo >>held", refused, "--no-wait").wantExit(75)
			c.lock("echo >>held", refused, "--wait", "200ms", "-E", "9").wantExit(9)
			third := c.lock("test -e finish", refused)
			c.awaitWaiters(1)
			c.write("finish", "")
			for _, p := range []*process{first, second, third} {
				p.wantExit(0)
			}
			if n := len(c.lines("held")); n != 2 {
				t.Errorf("%d commands ran while two held the lock", n)
			}
		})
	}
}

func TestLockReturnsTheCommandsExitCode(t *testing.T) {
	c := newCluster(t, "")
	c.lock("exit 42").wantExit(42)
	c.lock("kill -9 $$").wantExit(137)
	c.start("lock", "name", "--", "./missing").wantExit(127)
	c.start("lock", "name", "--", "./crontab").wantExit(126)
	c.start("lock", "name", "true").wantExit(125)
	c.start("lock", "name", "--uri", "nonsense", "--", "true").wantExit(125)
	c.lock("true", "--no-wait").wantExit(0) // Each of them has let go.
}

func TestASignalReachesTheCommandOrEndsTheWait(t *testing.T) {
	c := newCluster(t, "")
	holder := c.lock("trap 'echo usr1 >>got' USR1; trap 'echo term >>got; exit 7' TERM; "+holdUntilFinish, "--ttl", "1h")
	c.awaitLines("held", 1)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGQUIT} {
		waiter := c.lock("echo >>held", "--ttl", "1h")
		c.awaitWaiters(1)
		waiter.signal(sig)
		waiter.wantExit(128 + int(sig))
		if left := ask[lockList](c, "locks").Locks[0].Waiters; len(left) > 0 {
			t.Errorf("after %v the waiter left its claim: %v", sig, left)
		}
	}

	holder.signal(syscall.SIGUSR1)
	c.awaitLines("got", 1)
	holder.signal(syscall.SIGTERM)
	holder.wantExit(7)
	if diff := cmp.Diff([]string{"usr1", "term"}, c.lines("got")); diff != "" {
		t.Errorf("signals (-want +got):\n%s", diff)
	}
	c.lock("true", "--no-wait").wantExit(0)
}

func TestALostLockStopsItsCommandBeforeTheNextHolderStarts(t *testing.T) {
	for _, how := range []string{"revoked", "frozen", "killed"} {
		t.Run(how, func(t *testing.T) {
			c := newCluster(t, "")
			holder := c.lock(stubborn, "--ttl", "4s")
			c.awaitLines("pids", 3)
			next := c.lock("for pid in $(cat pids); do kill -0 $pid && exit 1; done; exit 0")
			c.awaitWaiters(1)
			switch how {
			case "revoked":
				c.start("revoke", "name").wantExit(0)
			case "frozen":
				holder.signal(syscall.SIGSTOP)
			case "killed":
				holder.signal(syscall.SIGKILL)
			}
			next.wantExit(0)
			if how == "frozen" {
				holder.signal(syscall.SIGCONT)
			}
			if how != "killed" {
				holder.wantExit(76)
			}
		})
	}
}
