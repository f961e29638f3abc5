package mongostore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner/internal/store"
)

// parentOf stores the run "parent" with the memos of its children, and returns their reports.
func parentOf(t *testing.T, m *Store, children int, output string) []*queuedReport {
	t.Helper()
	parent := store.NewRun("parent", "job", "0", m.Clock.Now())
	reports := make([]*queuedReport, children)
	for i := range reports {
		key := fmt.Sprint("c", i)
		child := &store.Run{ID: "$" + key, Parent: &store.Parent{Key: store.ResultKey(key), CreatedAt: parent.CreatedAt}}
		parent.SetStep(key, store.Step{Child: child.ID})
		result := store.Step{Kind: store.KindResult, EndedAt: parent.CreatedAt, Output: output}
		reports[i] = &queuedReport{Message: store.Message{Report: &store.Report{Child: child, Result: result}}}
	}
	_, err := m.Insert(t.Context(), []*store.Run{parent})
	check(t, err)
	return reports
}

func TestARefusedReportCostsTheOthersInItsWriteNothing(t *testing.T) {
	t.Parallel()
	m := open(t, mongotest.DB(t))
	reports := parentOf(t, m, 4, "first")
	write := func(want bool, batch []*queuedReport) {
		t.Helper()
		if posted, err := m.writeReports(t.Context(), "parent", batch); posted != want || err != nil {
			t.Fatalf("the write gave %v, %v", posted, err)
		}
	}
	write(true, reports[:1])
	reports[0].Report.Result.Output = "repeated"
	reports[2].Report.Child.ID = "another child"
	write(true, reports)
	write(false, reports)

	parent, err := m.Get(t.Context(), "parent")
	check(t, err)
	got := fmt.Sprint(len(parent.Steps), " memos, version ", parent.Version)
	for _, r := range reports {
		result := parent.Steps[r.Report.Child.Parent.Key]
		got += fmt.Sprint(", ", result.Output, ":", result.Version)
	}
	if want := "7 memos, version 5, first:1, first:3, :0, first:5"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// It is not parallel, because it looks at all goroutines.
func TestNoWriteOutlivesTheLastCallerWithAReport(t *testing.T) {
	network := faultnet.New()
	m := open(t, mongotest.DB(t, network.Options()))
	report, write := parentOf(t, m, 1, "")[0], network.HoldRequest("update "+m.runs.Name())
	defer write.Release()
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() {
		_, err := m.Post(ctx, "parent", report.Message)
		result <- err
	}()
	mongotest.Receive(t, "the write", write.Caught())
	cancel()
	if err := mongotest.Receive(t, "Post to return", result); !errors.Is(err, context.Canceled) {
		t.Errorf("Post gave %v", err)
	}
	stacks := make([]byte, 1<<20)
	if bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("writeReports")) {
		t.Error("the report is still being written")
	}
}

func TestReportsThatComeAtOnceFillTheirParentAndNoMore(t *testing.T) {
	t.Parallel()
	const size = 100 << 10
	m := open(t, mongotest.DB(t))
	reports := parentOf(t, m, 50, strings.Repeat("x", size))
	posted := make(chan bool)
	for _, r := range reports {
		go func() {
			ok, err := m.Post(t.Context(), "parent", r.Message)
			if err != nil {
				t.Error(err)
			}
			posted <- ok
		}()
	}
	taken := 0
	for range reports {
		if <-posted {
			taken++
		}
	}
	parent, err := m.Get(t.Context(), "parent")
	check(t, err)
	if stored, want := len(parent.StepsOfKind(store.KindResult)), store.MaxStepBytes/size+1; taken != want || stored != want {
		t.Errorf("%d reports were taken and %d stored, want %d", taken, stored, want)
	}
}
