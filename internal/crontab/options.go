package crontab

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/tenure/tenure/runner/cron"
)

// Options are the settings in an entry's "# scheduler:" comments, but for name
// and tz, which are in the [Entry] itself. A zero field was not set.
type Options struct {
	Timeout        time.Duration // of one attempt
	Retries        int           // attempts after the first
	RetryDelay     time.Duration
	Overlap        Overlap
	Catchup        Catchup
	CatchupWindow  time.Duration
	Jitter         time.Duration
	Start, End     time.Time // a tick at either instant is included
	PauseOnFailure bool
	Node           Node
	On             map[string]string // the labels that a replica must have
	After          string            // the entry whose successes start this one
	Lock           string
	Outage         Outage
	EnvFile        string
	Ping           string  // a secret
	Notify         []Event // empty, and not nil, for none
}

// Outage says what becomes of a command when its replica loses MongoDB.
type Outage string

// The values of the outage option.
const (
	OutageStop   Outage = "stop"
	OutageFinish Outage = "finish"
)

// An Event is something that a notification tells of.
type Event string

// The values of the notify option.
const (
	EventFailed    Event = "failed"
	EventRecovered Event = "recovered"
	EventMissed    Event = "missed"
	EventSkipped   Event = "skipped"
	EventSucceeded Event = "succeeded"
)

// Overlap says what a tick does while an earlier run is still going.
type Overlap string

// The values of the overlap option.
const (
	OverlapSkip      Overlap = "skip"
	OverlapBufferOne Overlap = "buffer-one"
	OverlapBufferAll Overlap = "buffer-all"
	OverlapReplace   Overlap = "replace"
	OverlapAllow     Overlap = "allow"
)

// Catchup says which of the ticks missed in an outage still run.
type Catchup string

// The values of the catchup option.
const (
	CatchupLatest Catchup = "latest"
	CatchupAll    Catchup = "all"
	CatchupNone   Catchup = "none"
)

// Node says which replicas may execute a run.
type Node string

// The values of the node option.
const (
	NodeLeader Node = "leader"
	NodeAny    Node = "any"
	NodeAll    Node = "all"
)

// optionComments gathers the "# scheduler:" comments above one entry.
type optionComments struct {
	Options
	name       string
	zone       *time.Location
	start, end moment

	at    Position // of the first comment
	apart bool     // a blank line comes before the entry
	given []string // option names
}

// setters returns for each option's name the function that takes its value.
func (c *optionComments) setters() map[string]func(string) error {
	return map[string]func(string) error{
		"name":             into(&c.name, parseName),
		"timeout":          into(&c.Timeout, parseDuration),
		"retries":          into(&c.Retries, parseRetries),
		"retry-delay":      into(&c.RetryDelay, parseDuration),
		"overlap":          into(&c.Overlap, oneOf(OverlapSkip, OverlapBufferOne, OverlapBufferAll, OverlapReplace, OverlapAllow)),
		"catchup":          into(&c.Catchup, oneOf(CatchupLatest, CatchupAll, CatchupNone)),
		"catchup-window":   into(&c.CatchupWindow, parseWindow),
		"jitter":           into(&c.Jitter, parseDuration),
		"tz":               into(&c.zone, cron.LoadLocation),
		"start":            into(&c.start, parseMoment),
		"end":              into(&c.end, parseMoment),
		"pause-on-failure": into(&c.PauseOnFailure, parseSwitch),
		"node":             into(&c.Node, oneOf(NodeLeader, NodeAny, NodeAll)),
		"on":               into(&c.On, ParseLabels),
		"after":            into(&c.After, parseName),
		"lock":             into(&c.Lock, parseLock),
		"outage":           into(&c.Outage, oneOf(OutageStop, OutageFinish)),
		"env-file":         into(&c.EnvFile, parsePath),
		"ping":             into(&c.Ping, parseURL),
		"notify":           into(&c.Notify, parseEvents),
	}
}

// options takes what follows "# scheduler:".
func (p *fileParser) options(text string) {
	if p.pending == nil {
		p.pending = &optionComments{at: p.at}
	}
	c := p.pending
	setters := c.setters()
	for word := range strings.FieldsSeq(text) {
		key, value, hasValue := strings.Cut(word, "=")
		if key == "pause-on-failure" && !hasValue {
			value = "true"
		}
		if scheme, _, isURL := strings.Cut(key, "://"); isURL {
			key = scheme + "://" // The rest may be a secret.
		}
		set, known := setters[key]
		switch {
		case !known && !hasValue:
			p.errorf(p.at, `%.64q is no option; a "# scheduler:" comment holds only settings such as timeout=1h, and the nearest is %q`, key, nearest(key, setters))
			return // the rest is likely prose too
		case !known:
			p.errorf(p.at, "unknown option %.64q; did you mean %q?", key, nearest(key, setters))
		case value == "":
			p.errorf(p.at, "option %s has no value; write %s=VALUE, with no blanks", key, key)
			return
		case slices.Contains(c.given, key):
			p.errorf(p.at, "option %s is set twice for one entry; remove one", key)
		default:
			c.given = append(c.given, key)
			if err := set(strings.Trim(value, `"'`)); err != nil && (key == "ping" || strings.Contains(value, "://")) {
				p.errorf(p.at, "option %s: %v", key, err)
			} else if err != nil {
				p.errorf(p.at, "option %s=%.64q: %v", key, value, err)
			}
		}
	}
}

func nearest(key string, setters map[string]func(string) error) string {
	key = strings.ToLower(key)
	if strings.Contains(key, "zone") {
		return "tz" // by its letters, "timezone" is nearer to "timeout"
	}
	return nearestOf(key, slices.Collect(maps.Keys(setters)))
}

func nearestOf(word string, known []string) string {
	return slices.MinFunc(known, func(a, b string) int {
		return cmp.Or(levenshtein.ComputeDistance(word, a)-levenshtein.ComputeDistance(word, b), cmp.Compare(a, b))
	})
}

// applyOptions settles what depends on the entry, and checks that the options
// make sense together.
func (p *fileParser) applyOptions(e *Entry, c *optionComments) {
	if c.apart {
		p.warnf(c.at, "these options apply to the entry on line %d, and to no other; move them directly above it", p.at.Line)
	}
	if e.Reboot {
		for _, key := range c.given {
			if !slices.Contains([]string{"name", "timeout", "on", "env-file"}, key) {
				p.errorf(c.at, "option %s does not apply to @reboot, which takes only name, timeout, on and env-file; remove it", key)
			}
		}
		return
	}
	o := &e.Options
	if o.RetryDelay > 0 && o.Retries == 0 {
		p.warnf(c.at, "retry-delay has no effect without retries")
	}
	switch {
	case o.Node == NodeLeader && o.On != nil:
		p.errorf(c.at, "on places the job whether or not a replica that matches leads; remove node=leader")
	case o.Outage == OutageFinish && (o.Node == NodeLeader || o.Lock != ""):
		p.errorf(c.at, "outage=finish lets the command outlast its leases, so it can hold neither the lead nor a lock; remove node=leader and lock")
	case o.Node == "" && (o.On != nil || o.Outage == OutageFinish):
		o.Node = NodeAny
	}
	// A year field may have set these already.
	if start := c.start.first(e.Location); start.After(o.Start) {
		o.Start = start
	}
	if end := c.end.last(e.Location); !end.IsZero() && (o.End.IsZero() || end.Before(o.End)) {
		o.End = end
	}
	if e.Schedule != nil && !o.Start.IsZero() && !o.End.IsZero() && e.Schedule.Next(o.Start.Add(-time.Nanosecond)).After(o.End) {
		p.errorf(cmp.Or(c.at, p.at), "the entry never fires: it has no tick from start (%s) to end (%s); move one of them",
			o.Start.Format(time.RFC3339), o.End.Format(time.RFC3339))
	}
}
