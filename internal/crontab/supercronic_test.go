package crontab_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/crontab"
)

var supercronic = crontab.Config{Supercronic: true}

func TestMoreThanFiveFieldsAreRefusedWithoutTheFlag(t *testing.T) {
	for _, schedule := range []string{"*/2 * * * * * *", "*/5 * * * * *", "0 0 12 * * mon-fri", "0 0 12 * * mon *", "0 9 1 1 * 2027", "0 30 2 * * 5L *", "0 0 31 2 * *"} {
		wantProblems(t, refuse(t, user, schedule+" echo hello"), "--supercronic")
	}
}

func TestSupercronicsFields(t *testing.T) {
	for schedule, want := range map[string]string{
		"*/2 * * * * * *":         "*/2 * * * * * 1 1",
		"*/2 * * * * *":           "*/2 * * * * 1 1",
		"0 9 L * *":               "0 9 L * * 1 1",
		"@hourly":                 "@hourly 1 1",
		"0 9 1 1 * 2027":          "0 9 1 1 * 2027 2027",
		"5 0 9 ? * 5#2 2027-2030": "5 0 9 * * 5#2 2027 2030",
		"0 9 * * * 2028,2027":     "0 9 * * * 2027 2028",
		"0 9 */2 * mon":           "0 9 1-31/2 * mon 1 1",
		"0 9 13 * 1,*":            "0 9 13 * * 1 1",
	} {
		table := parse(t, supercronic, schedule+` date +%F \% 2027`)
		e := table.Entries[0]
		wantProblems(t, table.Warnings)
		equal(t, fmt.Sprint(e.Expr, " ", e.Options.Start.Year(), e.Options.End.Year()), want)
		equal(t, e.Command+"|"+e.Stdin, `date +%F \% 2027|`)
	}
	wantProblems(t, refuse(t, supercronic, "0 0 12 * * 1-5 a\n0 9 * * * 2027,2029 a\n* * * * * * *\n61 * * * * * * a"),
		"a sixth field is a year", "have gaps", "command is missing", "second field")
}

func TestSupercronicsAssignmentsHoldForTheWholeFile(t *testing.T) {
	e := parse(t, supercronic, "A=1\n@daily a\nA=2\nSHELL=/bin/bash\nCRON_TZ=Asia/Tokyo").Entries[0]
	equal(t, fmt.Sprint(e.Getenv("A"), e.Shell, e.Location, e.Line), "2/bin/bashAsia/Tokyo 2")
}

func TestEntriesWithoutTicks(t *testing.T) {
	table := parse(t, user, "# scheduler: name=a\n@MANUAL a\n# scheduler: after=a on=role=db,zone=eu notify=never\n0 0 31 2 * b")
	equal(t, each(table, func(e crontab.Entry) string { return fmt.Sprint(e.Expr, e.Schedule == nil) }), []string{"@manualtrue", "@manualtrue"})
	equal(t, table.Entries[1].Options, crontab.Options{After: "a", Node: crontab.NodeAny, On: map[string]string{"role": "db", "zone": "eu"}, Notify: []crontab.Event{}})
}

func TestReadVariables(t *testing.T) {
	read := func(text string) ([]string, error) {
		path := filepath.Join(t.TempDir(), "env")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return crontab.ReadVariables(path)
	}
	got, err := read("\uFEFF# keys\r\nA=1\r\n\r\nexport B = 'pa$$ #word'\r\nA=$x=y\r\nCRON_TZ=none")
	equal(t, fmt.Sprintf("%q %v", got, err), `["B=pa$$ #word" "A=$x=y" "CRON_TZ=none"] <nil>`)
	for _, text := range []string{"A=1\nhunter2", "A=1\nB=\"hunter2"} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), "env:2: ") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
