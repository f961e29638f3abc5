package runner

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/runner/internal/store"
)

// The kinds of memo. The last two are the runner's own: the start of a compensation, and the
// outcome of a child or a compensation.
const (
	kindStep         = "step"
	kindSleep        = "sleep"
	kindSignal       = "signal"
	kindChild        = "child"
	kindCompensation = "compensation"
	kindUndo         = "undo"
	kindResult       = "result"
)

const (
	// shortWait is the longest wait that is spent in the process rather than parked.
	shortWait = time.Second
	// lingerTime is how long the steps of a job with several goroutines must be quiet before it parks.
	lingerTime = 250 * time.Millisecond
)

// A pass is one call of a job's function. Once ctx has ended, no step in it executes.
type pass struct {
	a    *attempt
	ctx  context.Context
	halt context.CancelCauseFunc

	// The rest is guarded by a.mu.
	used       map[string]bool
	seq        int
	entered    int       // steps that have begun and not returned
	busy       int       // those of them that are not waiting to park
	quietSince time.Time // when busy last fell
	patient    bool      // linger before parking
	progressed bool      // a memo was stored
	refused    bool      // a step was kept from its work
	misused    bool      // the pass halted because the job broke a rule
	replaying  bool      // the test kit halted the pass
	wake       time.Time // of a parked run
	version    int64     // of the messages that were seen when it parked
}

type (
	passKey   struct{}
	insideKey struct{} // the name of the step whose function has the context
)

func newPass(ctx context.Context, a *attempt, patient bool) *pass {
	p := &pass{a: a, used: map[string]bool{}, patient: patient, wake: store.Never(), quietSince: time.Now()}
	p.ctx, p.halt = context.WithCancelCause(context.WithValue(ctx, passKey{}, p))
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, memo := range a.run.Steps {
		p.seq = max(p.seq, memo.Seq)
	}
	return p
}

func passOf(ctx context.Context) (*pass, error) {
	if p, ok := ctx.Value(passKey{}).(*pass); ok {
		return p, nil
	}
	return nil, errors.New("it was called outside a run; pass the context that the job was given")
}

// keyOf makes a field name of a step's name, which may hold dots and dollars.
func keyOf(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:12])
}

func resultKey(key string) string { return key + "-result" }
func undoKey(key string) string   { return key + "-undo" }

// haltError is what steps return once the pass has halted.
func (p *pass) haltError() error {
	cause := context.Cause(p.ctx)
	if errors.Is(cause, ErrHalted) {
		return cause
	}
	return fmt.Errorf("%w: %s", ErrHalted, cause.Error())
}

// refusal returns an error if no step may execute now. The caller holds a.mu.
func (p *pass) refusal() error {
	if p.a.checkLeases(); p.ctx.Err() == nil {
		return nil
	}
	p.refused = true
	return p.haltError()
}

// misuse fails the run, whatever the job makes of the error. The caller holds a.mu.
func (p *pass) misuse(err error) error {
	p.misused = true
	p.halt(err)
	return p.haltError()
}

// A step is a named part of a pass, between enter and leave.
type step struct {
	*pass
	key   string
	memo  store.Step
	tried bool // in this pass
}

// enter begins a step that the job has named, with its memo if it has one.
func enter(ctx context.Context, name, kind string) (*step, error) {
	return enterAt(ctx, keyOf(name), name, kind)
}

func enterAt(ctx context.Context, key, name, kind string) (*step, error) {
	p, err := passOf(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s %.140q: %w", kind, name, err)
	}
	a := p.a
	a.mu.Lock()
	defer a.mu.Unlock()
	// A run that is stopped for good may still say how to undo what it has just done.
	lastWord := kind == kindCompensation && !p.misused && isFinal(context.Cause(p.ctx)) && !p.refused
	if !lastWord {
		if err := p.refusal(); err != nil {
			return nil, err
		}
	}
	memo, stored := a.run.Steps[key]
	if err := checkName("step name", name, maxName); err != nil {
		return nil, p.misuse(invalid("%v", err))
	}
	switch outer, inside := ctx.Value(insideKey{}).(string); {
	case inside:
		return nil, p.misuse(invalid("%s %q is inside step %q; steps do not nest", kind, name, outer))
	case p.used[key] && kind != kindResult:
		return nil, p.misuse(invalid("step name %q is used twice in one attempt; in a loop, add the item's id to the name", name))
	case stored && memo.Kind != kind:
		return nil, p.misuse(invalid("%q is stored as a %s, but is now a %s; give it a new name", name, memo.Kind, kind))
	case !stored && p.seq >= maxSteps && kind != kindResult && !a.unwinding():
		return nil, p.misuse(tooLarge("the run has reached its limit of %d steps; go on in a new run", maxSteps))
	case !stored && kind != kindResult:
		p.seq++
		memo = store.Step{Name: name, Kind: kind, Seq: p.seq, StartedAt: a.r.clock.Now()}
	}
	p.used[key] = true
	p.entered++
	p.busy++
	p.patient = p.patient || p.entered > 1
	return &step{pass: p, key: key, memo: memo}, nil
}

func (s *step) leave() {
	s.a.mu.Lock()
	defer s.a.mu.Unlock()
	s.entered--
	s.rest()
}

// rest takes the step out of those that keep the run from parking. The caller holds a.mu.
func (s *step) rest() {
	s.busy--
	s.quietSince = time.Now()
	s.a.notify()
}

// fail is misuse for a caller that does not hold a.mu.
func (s *step) fail(err error) error {
	s.a.mu.Lock()
	defer s.a.mu.Unlock()
	return s.misuse(fmt.Errorf("%s %q: %w", s.memo.Kind, s.memo.Name, err))
}

// check is refusal for a caller that does not hold a.mu.
func (s *step) check() error {
	s.a.mu.Lock()
	defer s.a.mu.Unlock()
	return s.refusal()
}

// finish stores the memo as final.
func (s *step) finish() error {
	s.memo.EndedAt = s.a.r.clock.Now()
	return s.save()
}

func (s *step) save() error {
	_, err := s.saveIf(store.StepWrite{})
	return err
}

// saveIf stores the memo. It reports false only if w asks for a version that is not the run's.
func (s *step) saveIf(w store.StepWrite) (bool, error) {
	a := s.a
	w.Key, w.Step = s.key, s.memo
	if size := a.sizeWith(w); size > maxStepBytes && !a.unwinding() {
		return false, s.fail(tooLarge("the run's steps would take %d bytes, and the limit is %d; return less, or go on in a new run", size, maxStepBytes))
	}
	defer a.beginSave()()
	if !a.write(func(ctx context.Context) (bool, error) { return a.r.runs.SaveStep(ctx, a.hold, w) }) {
		if w.Version == nil {
			a.lose()
		} else {
			a.do(a.refresh)
		}
		return false, s.check()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.remember(s.key, s.memo)
	a.alive()
	s.progressed = true
	if sim := a.r.config.Simulation; sim != nil && sim.Replay && s.memo.Ended() && s.ctx.Err() == nil {
		s.replaying, s.wake = true, a.r.clock.Now()
		s.halt(errParked)
		return true, s.haltError()
	}
	return true, nil
}

// beginSave keeps the attempt from being settled without a memo that is on its way: the step would
// execute again, or a compensation would be forgotten.
func (a *attempt) beginSave() (end func()) {
	add := func(n int) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.saving += n
	}
	add(1)
	return func() { add(-1) }
}

func (a *attempt) sizeWith(w store.StepWrite) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	size := sizeOf(w.Step)
	for key, memo := range a.run.Steps {
		if key != w.Key {
			size += sizeOf(memo)
		}
	}
	return size
}

func sizeOf(memo store.Step) int {
	const fieldsAndTimes = 200
	size := fieldsAndTimes + len(memo.Name) + len(memo.Output) + len(memo.Job) + len(memo.Input) + len(memo.Child)
	// Unwinding adds memos that cannot be refused, so their room is taken in advance.
	const room = 2 << 10
	switch memo.Kind {
	case kindChild:
		size += room
	case kindCompensation:
		size += 2 * room
	}
	if f := memo.Failure; f != nil {
		size += len(f.Code) + len(f.Message) + len(f.Step) + len(f.Stack)
	}
	return size
}

// await returns nil when until has come, or when ready, which it calls under a.mu, reports true.
// It parks the run if the wait is long and no other step is executing.
func (s *step) await(ctx context.Context, until time.Time, ready func() bool) error {
	a := s.a
	a.mu.Lock()
	defer a.mu.Unlock()
	long := until.Sub(a.r.clock.Now()) > shortWait || a.r.config.Simulation != nil
	resting := false
	for {
		left := until.Sub(a.r.clock.Now())
		if errors.Is(context.Cause(s.ctx), errParked) {
			// Another goroutine parked the run. It must wake for this one too.
			if s.wake = store.Earliest(s.wake, until); a.run.Version != s.version || ready != nil && ready() {
				s.wake = a.r.clock.Now()
			}
			return s.haltError()
		}
		if err := s.refusal(); err != nil {
			return err
		}
		if left <= 0 || ready != nil && ready() {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if long && !resting {
			resting = true
			s.rest()
			defer func() { s.busy++ }()
		}
		if long && s.busy == 0 {
			linger := lingerTime - time.Since(s.quietSince)
			if !s.patient || linger <= 0 {
				s.wake, s.version = store.Earliest(s.wake, until), a.run.Version
				s.halt(errParked)
				return s.haltError()
			}
			left = min(left, linger)
		}
		changed := a.watch()
		a.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(left):
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		a.mu.Lock()
	}
}

// resultOf gives what a finished memo stands for.
func resultOf[T any](s *step) (T, error) {
	if s.memo.Failure != nil {
		var none T
		return none, fmt.Errorf("%s %q: %w", nounOf(s.memo), s.memo.Name, fromFailure(s.memo.Failure))
	}
	v, err := decode[T]("its stored result", s.memo.Output)
	if err != nil {
		err = s.fail(err)
	}
	return v, err
}

func nounOf(memo store.Step) string {
	if memo.Kind == kindResult {
		return kindChild
	}
	return kindStep
}
