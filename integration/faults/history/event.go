// Package history records what the clients of a fault test did and saw, and
// checks it against Tenure's promises.
package history

import "time"

// A Stamp is a reading of the machine's monotonic clock, which is the same in
// every process, whatever its wall clock says.
type Stamp int64

// Sub returns the time from earlier to s.
func (s Stamp) Sub(earlier Stamp) time.Duration { return time.Duration(s - earlier) }

// Add returns the stamp d after s.
func (s Stamp) Add(d time.Duration) Stamp { return s + Stamp(d) }

// A Kind says what an event tells, and so which of its fields are set.
type Kind string

// The kinds of event.
const (
	Clock Kind = "clock" // a client's wall clock reads Time
	Fault Kind = "fault" // the fault Name has struck
	Heal  Kind = "heal"  // the fault Name is being ended
	Ack   Kind = "ack"   // a client has obeyed the command Name

	Grant   Kind = "grant"   // the lease ID, asked for at Call, is on Weight of Name's Limit, with Token, until Until
	Renew   Kind = "renew"   // the lease ID lasts until Until
	Release Kind = "release" // the lease ID is about to be let go, and is Valid or not

	Read    Kind = "read"    // the increment ID, begun at Call, saw the counter Name at Count, last written by Value
	Wrote   Kind = "wrote"   // the increment ID was acknowledged
	Refused Kind = "refused" // the increment ID was fenced
	Counter Kind = "counter" // the counter Name ended at Count, last written by Value, after Writes writes

	Tick     Kind = "tick"     // the run ID executes the tick Time of the schedule Name
	Schedule Kind = "schedule" // the schedule Name, which ticks every second, has dealt with Ticks up to Time
	Start    Kind = "start"    // the start of the run ID was acknowledged
	Step     Kind = "step"     // the step of the run ID returned Value
	Result   Kind = "result"   // the run ID, started at Call, returned Value to its starter
	Stored   Kind = "stored"   // in the end the run ID of Workload is in State with the output or code Value; Name and Time are its tick
	Batch    Kind = "batch"    // a transaction was committed that began with Count updates of the collection Name

	Begin  Kind = "begin"  // the attempt ID has begun, and counts against the Limit of the rate Name until Until
	Unique Kind = "unique" // the run ID of the unique key Name was unfinished at some time from Call on
	Locked Kind = "locked" // the run ID held the durable lock Name, with Token, at some time from Call on

	Sent    Kind = "sent"    // the signal ID was acknowledged, for the run Name
	Took    Kind = "took"    // the wait ID returned the signal Value
	Chose   Kind = "chose"   // the choice ID fell on Value
	Settled Kind = "settled" // the transfer ID ended as Value, and so should have moved Count
	Entry   Kind = "entry"   // in the end the transfer ID has added Count to the account Name
)

// An Event is one line of a history.
type Event struct {
	At       Stamp  `json:"at"`
	Kind     Kind   `json:"kind"`
	Client   string `json:"client,omitempty"`
	Workload string `json:"workload,omitempty"`
	Name     string `json:"name,omitempty"`
	ID       string `json:"id,omitempty"`
	Call     Stamp  `json:"call,omitempty"`

	Token  int64 `json:"token,omitempty"`
	Weight int   `json:"weight,omitempty"`
	Limit  int   `json:"limit,omitempty"` // 0 is none
	Until  Stamp `json:"until,omitempty"`
	Valid  bool  `json:"valid,omitempty"`

	Count  int64  `json:"count,omitempty"`
	Writes int64  `json:"writes,omitempty"`
	Value  string `json:"value,omitempty"`

	Time  time.Time `json:"time,omitzero"`
	Ticks Ticks     `json:"ticks,omitzero"`
	State string    `json:"state,omitempty"`
}

// Ticks is a schedule's account of its ticks.
type Ticks struct {
	Fired   int64 `json:"fired"`
	Waiting int64 `json:"waiting"`
	Skipped int64 `json:"skipped"`
	Dropped int64 `json:"dropped"`
}

func (t Ticks) total() int64 { return t.Fired + t.Waiting + t.Skipped + t.Dropped }

// Operations counts the operations of each workload: grants, releases, answered increments,
// executions of ticks, starts and results of runs, acknowledged signals, and entries in accounts.
func Operations(events []Event) map[string]int {
	counts := map[string]int{}
	for _, e := range events {
		switch e.Kind {
		case Grant, Release, Wrote, Refused, Tick, Start, Result, Sent, Entry:
			if e.Workload != "" {
				counts[e.Workload]++
			}
		}
	}
	return counts
}
