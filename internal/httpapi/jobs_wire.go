package httpapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/runner"
)

const (
	maxJobBody = 1 << 20
	// maxJobValue is the runner's limit on an input or a message.
	maxJobValue = 256 << 10
	maxDelay    = 100 * 365 * 24 * time.Hour
)

// readJobBody reads a body whose size [answering] has limited.
func readJobBody[T interface{ check() error }](r *http.Request, into *T) error {
	body, err := io.ReadAll(r.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return &problem{http.StatusRequestEntityTooLarge, "too_large", "the body is larger than 1 MiB"}
	} else if err != nil {
		return invalid("the body did not arrive whole: %v", err)
	}
	if err := decode(body, into); err != nil {
		return err
	}
	return (*into).check()
}

func required(field, value string) error {
	if value == "" {
		return invalid("%s is missing", field)
	}
	return nil
}

func fits(field string, value json.RawMessage) error {
	if len(value) > maxJobValue {
		return &problem{http.StatusRequestEntityTooLarge, "too_large", fmt.Sprintf("%s has %d bytes, and the limit is 256 KiB; pass a reference", field, len(value))}
	}
	return nil
}

type runRef struct {
	ID string `json:"id"`
}

func (r runRef) check() error { return required("id", r.ID) }

type runResult struct {
	ID      string          `json:"id"`
	State   runner.State    `json:"state"`
	Ended   bool            `json:"ended"`
	Output  json.RawMessage `json:"output,omitempty"`
	Failure *runner.Failure `json:"failure,omitempty"`
}

type runValue struct {
	Value json.RawMessage `json:"value"`
}

// A runMessage is a signal or a request for an update.
type runMessage struct {
	Name  string          `json:"name"`
	Value json.RawMessage `json:"value"`
	Key   *string         `json:"key"`
}

func (m runMessage) check() error { return cmp.Or(required("name", m.Name), fits("value", m.Value)) }

func (m runMessage) options() []runner.SignalOption {
	if m.Key == nil {
		return nil
	}
	return []runner.SignalOption{runner.WithSignalKey(*m.Key)}
}

type signalRequest struct {
	runRef
	runMessage
}

func (s signalRequest) check() error { return cmp.Or(s.runRef.check(), s.runMessage.check()) }

type updateRequest struct {
	signalRequest
	WaitMs *integer `json:"waitMs"`
}

// A startRequest has pointers where an empty value must be refused, and not taken for none.
type startRequest struct {
	Job        string            `json:"job"`
	Input      json.RawMessage   `json:"input"`
	ID         *string           `json:"id"`
	DelayMs    *integer          `json:"delayMs"`
	StartAt    time.Time         `json:"startAt"`
	Priority   integer           `json:"priority"`
	Key        *string           `json:"key"`
	Labels     map[string]string `json:"labels"`
	Unique     *string           `json:"unique"`
	Debounce   *string           `json:"debounce"`
	DebounceMs *integer          `json:"debounceMs"`
	Signal     *runMessage       `json:"signal"`
}

func (s startRequest) check() error {
	if (s.Debounce == nil) != (s.DebounceMs == nil) {
		return invalid("give debounce and debounceMs together")
	}
	err := cmp.Or(required("job", s.Job), fits("input", s.Input))
	if err == nil && s.Signal != nil {
		err = s.Signal.check()
	}
	return err
}

func (s startRequest) options() ([]runner.StartOption, error) {
	delay, badDelay := milliseconds("delayMs", s.DelayMs, 0, 0, maxDelay)
	quiet, badQuiet := milliseconds("debounceMs", s.DebounceMs, 0, time.Millisecond, maxDelay)
	opts := []runner.StartOption{runner.WithDelay(delay), runner.WithStartTime(s.StartAt), runner.WithPriority(int(s.Priority)), runner.WithLabels(s.Labels)}
	if s.ID != nil {
		opts = append(opts, runner.WithID(*s.ID))
	}
	if s.Key != nil {
		opts = append(opts, runner.WithKey(*s.Key))
	}
	if s.Unique != nil {
		opts = append(opts, runner.WithUnique(*s.Unique))
	}
	if s.Debounce != nil {
		opts = append(opts, runner.WithDebounce(*s.Debounce, quiet))
	}
	if m := s.Signal; m != nil {
		opts = append(opts, runner.WithSignal(runner.Signal[json.RawMessage](m.Name), m.Value, m.options()...))
	}
	return opts, cmp.Or(badDelay, badQuiet)
}

// checkQuery refuses a parameter that is misspelt, for without it a filter would select more runs.
func checkQuery(r *http.Request, known []string) error {
	query, err := readQuery(r)
	for name, values := range query {
		if !slices.Contains(known, name) {
			return invalid("this route has no parameter %.40q; GET /v1/openapi.yaml lists those that it has", name)
		}
		if len(values) > 1 && name != "state" && name != "label" {
			return invalid("%s is given twice", name)
		}
	}
	return err
}

// queryInteger returns nil for a parameter that is absent.
func queryInteger(query url.Values, name string) (n *integer, _ error) {
	if text := query.Get(name); text != "" {
		parsed, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return nil, invalid("%s is %.40q, and must be a whole number", name, text)
		}
		n = new(integer(parsed))
	}
	return n, nil
}

func filterParameters() []string {
	return strings.Fields("job schedule key idPrefix parent code state label since until endedSince endedUntil after limit")
}

func runFilter(query url.Values) (runner.RunFilter, error) {
	filter := runner.RunFilter{
		Job: query.Get("job"), Schedule: query.Get("schedule"), Key: query.Get("key"), IDPrefix: query.Get("idPrefix"),
		Parent: query.Get("parent"), FailureCode: query.Get("code"), Cursor: query.Get("after"), Labels: map[string]string{},
	}
	for _, state := range query["state"] {
		filter.States = append(filter.States, runner.State(state))
	}
	for _, label := range query["label"] {
		name, value, ok := strings.Cut(label, "=")
		if !ok {
			return filter, invalid("label is %.80q, and must be NAME=VALUE", label)
		}
		if _, twice := filter.Labels[name]; twice {
			return filter, invalid("the label %.80q is given twice, and a run has one value for it", name)
		}
		filter.Labels[name] = value
	}
	for name, into := range map[string]*time.Time{"since": &filter.Since, "until": &filter.Until, "endedSince": &filter.EndedSince, "endedUntil": &filter.EndedUntil} {
		if text := query.Get(name); text != "" && into.UnmarshalText([]byte(text)) != nil {
			return filter, invalid("%s is %.40q, and must be a time such as 2027-01-31T09:00:00Z", name, text)
		}
	}
	limit, err := queryInteger(query, "limit")
	if limit != nil && *limit == 0 {
		return filter, invalid("limit must be from 1 to 1000")
	} else if limit != nil {
		filter.Limit = int(*limit)
	}
	return filter, err
}
