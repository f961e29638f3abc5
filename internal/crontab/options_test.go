package crontab_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/crontab"
)

func TestEveryOption(t *testing.T) {
	table := parse(t, user, `# scheduler: name="db:dump_v1.2-x" timeout=1h30m retries=3 retry-delay=10s
# Prose and assignments may stand between.
A=1
#scheduler: overlap=buffer-one catchup=all catchup-window=48h jitter=500ms
# scheduler: start=2027-01-01 end=2027-06-30T12:00:00Z tz=Asia/Tokyo pause-on-failure node=any
@daily dump`)
	wantProblems(t, table.Warnings)
	e := table.Entries[0]
	equal(t, e.Name+" "+e.Location.String(), "db:dump_v1.2-x Asia/Tokyo")
	equal(t, e.Options, crontab.Options{
		Timeout:        90 * time.Minute,
		Retries:        3,
		RetryDelay:     10 * time.Second,
		Overlap:        crontab.OverlapBufferOne,
		Catchup:        crontab.CatchupAll,
		CatchupWindow:  48 * time.Hour,
		Jitter:         500 * time.Millisecond,
		Start:          time.Date(2026, 12, 31, 15, 0, 0, 0, time.UTC),
		End:            time.Date(2027, 6, 30, 12, 0, 0, 0, time.UTC),
		PauseOnFailure: true,
		Node:           crontab.NodeAny,
	})
}

func TestStartAndEndGoByTheEntrysClock(t *testing.T) {
	for options, want := range map[string]string{
		"start=2027-01-31 end=2027-01-31":                             "2027-01-31T00:00:00Z 2027-01-31T23:59:59Z",
		"start=2027-01-31T09:00 end=2027-01-31T09:00:00":              "2027-01-31T09:00:00Z 2027-01-31T09:00:00Z",
		"start=2026-09-06 end=2026-09-06 tz=America/Santiago":         "2026-09-06T01:00:00-03:00 2026-09-06T23:59:59-03:00",
		"start=2026-04-04 end=2026-04-04 tz=America/Santiago":         "2026-04-04T00:00:00-03:00 2026-04-04T23:59:59-04:00",
		"start=2026-03-29T02:30 end=2026-10-25T02:30 tz=Europe/Paris": "2026-03-29T03:00:00+02:00 2026-10-25T02:30:00+02:00",
	} {
		o := parse(t, user, "# scheduler: "+options+"\n@hourly a").Entries[0].Options
		equal(t, o.Start.Format(time.RFC3339)+" "+o.End.Format(time.RFC3339), want)
	}
}

func TestBadOptions(t *testing.T) {
	for options, want := range map[string][]string{
		"timout=1h retrys=2":                 {`jobs:1: unknown option "timout"; did you mean "timeout"?`, `did you mean "retries"?`},
		"RETRY_DELAY=1s timezone=UTC":        {`"retry-delay"?`, `"tz"?`},
		"name=a runs nightly":                {`"runs" is no option`},
		"timeout 1h":                         {"write timeout=VALUE"},
		"pause-on-falure":                    {`the nearest is "pause-on-failure"`},
		"on=db notify=sometimes":             {"write KEY=VALUE", "always or never"},
		"on=role=db,role=web":                {"given twice"},
		"on=role=db node=leader":             {"remove node=leader"},
		"outage=finish lock=a":               {"neither the lead nor a lock"},
		"ping=hc-ping.com/hunter2":           {"jobs:1: option ping: use a whole URL"},
		"name=a https://hc-ping.com/hunter2": {`"https://" is no option`},
		"name=load after=laod":               {`after=laod names no entry; the nearest is "load"`},
		"name=a after=a":                     {"a cycle: a after a"},
		"name=c after=a\n@manual c\n# scheduler: name=a after=b\n@manual a\n# scheduler: name=b after=a": {"jobs:4: the after options form a cycle: a after b after a"},
		"name=a\n@reboot a\n# scheduler: after=a":                                                        {"an @reboot entry"},
		"timeout = 1h":                     {"write timeout=VALUE, with no blanks"},
		"catchup-window=500ms":             {"use at least 1s"},
		"timeout=60 jitter=-1s":            {`option timeout="60": use a positive duration`, "option jitter"},
		"retries=-1":                       {"from 0 to 1000"},
		"overlap=queue":                    {"use one of skip, buffer-one, buffer-all, replace, allow"},
		"catchup=yes node=each":            {"latest, all, none", "leader, any, all"},
		"pause-on-failure=maybe":           {"true or false"},
		"name=a@b":                         {"1 to 128 characters"},
		"name=a/b":                         {"1 to 128 characters"},
		"name=" + strings.Repeat("a", 129): {"1 to 128 characters"},
		"tz=Local":                         {"differs between machines"},
		"start=01/02/2027 end=2027-02-30":  {"2027-01-31", "2027-01-31"},
		"start=2027-02-01 end=2027-01-01":  {"never fires"},
		"node=any\n# scheduler: node=any":  {"jobs:2: option node is set twice"},
		"name=old\n#0 3 * * * old":         {"jobs:1: the entry below this"},
	} {
		wantProblems(t, refuse(t, user, "# scheduler: "+options+"\n@daily a"), want...)
	}
	wantProblems(t, refuse(t, user, "# scheduler: node=any\n@reboot a"), "option node does not apply to @reboot")
}
