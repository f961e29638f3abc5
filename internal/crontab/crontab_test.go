package crontab_test

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/runner/cron"
)

var (
	user   = crontab.Config{}
	system = crontab.Config{System: true}

	byText = cmp.Options{
		cmp.Transformer("zone", (*time.Location).String),
		cmp.Transformer("schedule", func(s *cron.Schedule) string { return fmt.Sprint(s) }),
	}
)

func parse(t *testing.T, config crontab.Config, text string) *crontab.Table {
	t.Helper()
	table, err := crontab.Parse("jobs", strings.NewReader(text), config)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func problems(t *testing.T, err error) []crontab.Problem {
	t.Helper()
	list, ok := errors.AsType[*crontab.Error](err)
	if !ok {
		t.Fatalf("got %v, want a *crontab.Error", err)
	}
	return list.Problems
}

func refuse(t *testing.T, config crontab.Config, text string) []crontab.Problem {
	t.Helper()
	table, err := crontab.Parse("jobs", strings.NewReader(text), config)
	if table != nil {
		t.Fatalf("%.200q was accepted", text)
	}
	return problems(t, err)
}

// wantProblems checks that there is one problem for each part, containing it.
func wantProblems(t *testing.T, got []crontab.Problem, parts ...string) {
	t.Helper()
	ok := len(got) == len(parts)
	for i := 0; ok && i < len(got); i++ {
		ok = strings.Contains(got[i].String(), parts[i])
	}
	if !ok {
		t.Errorf("got %q\nwant problems with %q", got, parts)
	}
}

func each[T any](table *crontab.Table, field func(crontab.Entry) T) []T {
	var values []T
	for _, e := range table.Entries {
		values = append(values, field(e))
	}
	return values
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, byText); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

const sample = `# Jobs für Köln
SHELL=/bin/bash
CRON_TZ=Europe/Berlin

# scheduler: name=backup timeout=3h retries=1
30 2 * * sat-sun /usr/local/bin/backup --to "/mnt/café"
GREETING="hello "
@every 10s ./poll.sh # not a comment
~ 9 * * * cat%one%two
`

func TestEntryHoldsAllThatAppliesToIt(t *testing.T) {
	table := parse(t, user, sample)
	s, err := cron.Parse("CRON_TZ=Europe/Berlin 30 2 * * sat-sun")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, table.Entries[0], crontab.Entry{
		Position: crontab.Position{File: "jobs", Line: 6},
		Name:     "backup",
		Expr:     "30 2 * * sat-sun",
		Location: s.Location(),
		Schedule: s,
		Command:  `/usr/local/bin/backup --to "/mnt/café"`,
		Shell:    "/bin/bash",
		Env:      []string{"SHELL=/bin/bash", "CRON_TZ=Europe/Berlin"},
		Options:  crontab.Options{Timeout: 3 * time.Hour, Retries: 1},
	})
	equal(t, table.Entries[1].Expr, "@every 10s")
	equal(t, table.Entries[1].Command, "./poll.sh # not a comment")
	equal(t, table.Entries[1].Options, crontab.Options{})
}

func TestSystemCrontabHasUsers(t *testing.T) {
	table := parse(t, system, "05 *\t* * 7\troot    cd /srv && ./sync\n@daily www-data php cron.php\n@every 5m a.b_c$ ls\n@reboot 1000 ./warm")
	equal(t, each(table, func(e crontab.Entry) string { return e.Expr + "|" + e.User + "|" + e.Command }), []string{
		"05 * * * 7|root|cd /srv && ./sync", "@daily|www-data|php cron.php", "@every 5m|a.b_c$|ls", "|1000|./warm",
	})
}

func TestRebootHasNoSchedule(t *testing.T) {
	e := parse(t, user, "# scheduler: name=warm timeout=1m\n@reboot ./warm").Entries[0]
	if !e.Reboot || e.Schedule != nil || e.Expr != "" || e.Name != "warm" || e.Options.Timeout != time.Minute {
		t.Errorf("got %+v", e)
	}
}

func TestFilesAsPeopleSaveThemGiveTheSameJobs(t *testing.T) {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	want := parse(t, user, sample)
	for name, text := range map[string]string{
		"CRLF":             crlf,
		"UTF-8 mark":       "\uFEFF" + sample,
		"mark from a join": strings.Replace(sample, "# scheduler", "\uFEFF# scheduler", 1),
		"UTF-16LE":         utf16(unicode.LittleEndian),
		"UTF-16BE":         utf16(unicode.BigEndian),
		"Latin-1 comment":  strings.Replace(sample, "für", "f\xfcr", 1),
		"no final newline": strings.TrimSuffix(sample, "\n"),
		"padded":           strings.ReplaceAll(sample, "\n", " \t\n  "),
		"tabs":             strings.NewReplacer(" * ", "\t*\t", ": ", ":\t", "10s ", "10s\t\t", "# s", "#\ts").Replace(sample),
		"no-break spaces":  strings.NewReplacer(" * ", "\u00a0*\u00a0", "# s", "#\u00a0s", "3h ", "3h\u00a0").Replace(sample),
		"loose comment":    strings.Replace(sample, "# scheduler:", "#Scheduler", 1),
	} {
		t.Run(name, func(t *testing.T) { equal(t, parse(t, user, text), want) })
	}
}

func TestAssignments(t *testing.T) {
	for line, want := range map[string]string{
		`A=b`:           "A=b",
		`A = b  c `:     "A=b  c",
		`A=`:            "A=",
		`A=""`:          "A=",
		`A=" b "`:       "A= b ",
		`A='say "hi"'`:  `A=say "hi"`,
		`A=it's`:        "A=it's",
		`A=b=c`:         "A=b=c",
		`A=$HOME/x # y`: "A=$HOME/x # y",
		`A=50%`:         "A=50%",
		`"A B"=c`:       "A B=c",
	} {
		equal(t, parse(t, user, line+"\n@daily X=1 run").Entries[0].Env, []string{want})
	}
}

func TestAssignmentAppliesOnlyBelowIt(t *testing.T) {
	tokyo, err := cron.LoadLocation("Asia/Tokyo")
	if err != nil {
		t.Fatal(err)
	}
	table := parse(t, crontab.Config{Location: tokyo}, `@daily a
A=1
AB=2
@daily b
A=3
CRON_TZ=Europe/Oslo
@daily c
# scheduler: tz=America/Lima
@daily d
CRON_TZ=
@daily e`)
	equal(t, each(table, func(e crontab.Entry) string { return fmt.Sprint(e.Schedule.Location(), e.Env) }), []string{
		"Asia/Tokyo []",
		"Asia/Tokyo [A=1 AB=2]",
		"Europe/Oslo [AB=2 A=3 CRON_TZ=Europe/Oslo]",
		"America/Lima [AB=2 A=3 CRON_TZ=Europe/Oslo]",
		"Asia/Tokyo [AB=2 A=3 CRON_TZ=]",
	})

	// These two share their assignments.
	c, d := table.Entries[2].Env, table.Entries[3].Env
	c, d = append(c, "JOB=c"), append(d, "JOB=d")
	equal(t, c[3]+" "+d[3], "JOB=c JOB=d")
}

func TestPercentStartsInput(t *testing.T) {
	for text, want := range map[string][2]string{
		`date +\%F`:         {"date +%F", ""},
		`cat%a%%b`:          {"cat", "a\n\nb\n"},
		`cat%a%`:            {"cat", "a\n"},
		`cat%`:              {"cat", ""},
		`cat%%`:             {"cat", "\n"},
		`cat%5\% of \n`:     {"cat", "5% of \\n\n"},
		`echo "a%b"`:        {`echo "a`, "b\"\n"},
		`echo \\%in`:        {`echo \\`, "in\n"},
		`echo \\\% \; \\ x`: {`echo \\% \; \\ x`, ""},
	} {
		e := parse(t, user, "@daily "+text).Entries[0]
		equal(t, [2]string{e.Command, e.Stdin}, want)
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string][]string{
		"MAILTO=ops\n@daily a":              {"jobs:1: MAILTO sends no mail"},
		"RANDOM_DELAY=5\n@daily a":          {"jobs:1: RANDOM_DELAY"},
		"PATH=$PATH:/opt\n@daily a":         {"expands neither"},
		"PATH=/bin:~/bin\n@daily a":         {"expands neither"},
		"A=1 # one\n@daily a":               {"part of the value"},
		"TZ=Asia/Tokyo\n@daily a\n@daily b": {"jobs:2: TZ is passed to the command, but the schedule is in UTC"},
		"@daily date +%F":                   {"jobs:1: an unescaped %"},
		"@reboot a":                         {"each time a replica starts"},
		"@daily root a\n@daily root b":      {`jobs:1: "root" looks like a user`},
		"@daily alice cd /srv && make":      {"--system"},
		"0 0 12 * * mon status":             {"no seconds field"},
		"0 0 31 2 * a":                      {"jobs:1: the schedule never fires"},
		"# scheduler: runs nightly\n\n@daily a\n# scheduler: after the backup has ended": {"jobs:1: this", "jobs:4: this"},
		"# tenure: name=x\n@daily a":            {`begins with "tenure" sets no options`},
		"# Schedular: name=x\n@daily a":         {`begins with "Schedular" sets no options`},
		"0 9 * * mon - fri a":                   {"more of the schedule"},
		"@every 1h 30m a":                       {"more of the schedule"},
		"*/90 * * * * a":                        {"longer than the minute field"},
		"5/10 * * * * a":                        {"from 5 to the end of the minute field"},
		"-*/5 * * * * a":                        {"leading -"},
		"@daily -n a":                           {`the flag "-n"`},
		`@daily a \`:                            {"does not continue"},
		"@daily caf\xe9":                        {"not UTF-8"},
		"@daily a # scheduler: timeout=1h":      {"sets no options"},
		"# scheduler: timeout=1h\n\n@daily a":   {"jobs:1: these options apply to the entry on line 3"},
		"# scheduler: retry-delay=1m\n@daily a": {"without retries"},
		"# only a comment":                      {"no entries"},

		"MAILTO=\"\"\nA=\"1 # 2\"\nTZ=Etc/UTC\n*/60 */24 * * * php /srv/a \\%\n@daily mysql -e x": nil,
		"TZ=Asia/Tokyo\nCRON_TZ=UTC\n@daily a":                                                    nil,
		"# Scheduler: runs the queue\n## scheduler: name=off\n#@daily off\n@daily a":              nil,
	} {
		wantProblems(t, parse(t, user, text).Warnings, want...)
	}
}

func TestDaemonFlagsAreNotPartOfTheJob(t *testing.T) {
	e := parse(t, system, "-*/15 * * * * root -n -qs ls -n").Entries[0]
	equal(t, e.Expr+"|"+e.Command, "*/15 * * * *|ls -n")
}

func TestEveryBadLineIsReported(t *testing.T) {
	lines := [][2]string{
		{"forgot the hash", `"forgot" starts no entry`},
		{"export A=1", `remove "export"`},
		{`A="open`, "must end at the matching one"},
		{`A="a" # b`, "must end at the matching one"},
		{"CRON_TZ=Berlin", `unknown time zone "Berlin"`},
		{"CRON_TZ=Local", "differs between machines"},
		{"CRON_TZ=UTC 0 0 * * * root a", "alone on the line"},
		{"@daily root fine", ""},
		{"- * * * * root a", "minute field"},
		{"0 25 * * * root a", `hour field "25"`},
		{"0 0 * * root a", `day-of-week field "root"`},
		{"0 0 32 2 * root a", "day-of-month field"},
		{"0 0 *", "the line ends early"},
		{"0 0 * * * root", "the command is missing"},
		{"0 0 * * * root %input", "the command is missing"},
		{"0 0 * * * /bin/a b", `"/bin/a" is not a user name`},
		{"0 30 2 * * * root a", "no seconds field"},
		{"* * * * * * root a", "no seconds field"},
		{"9~5 * * * * root a", `minute field "9~5"`},
		{"0 ~24 * * * root a", "from 0 to 23"},
		{"~/0 * * * * root a", "/step"},
		{"5/~ * * * * root a", "/step"},
		{"@dialy root a", "unknown descriptor"},
		{"@every root a", "not a duration"},
		{"@daily root a\r@daily root b", "carriage return"},
		{"# scheduler: name=last", "no entry follows"},
	}
	var text strings.Builder
	var want []string
	var wantLines []int
	for i, line := range lines {
		text.WriteString(line[0] + "\n")
		if line[1] != "" {
			want, wantLines = append(want, line[1]), append(wantLines, i+1)
		}
	}
	got := refuse(t, system, text.String())
	wantProblems(t, got, want...)
	var gotLines []int
	for _, p := range got {
		gotLines = append(gotLines, p.Line)
	}
	equal(t, gotLines, wantLines)
}

func TestErrorKeepsWarningsOutOfItsText(t *testing.T) {
	_, err := crontab.Parse("a\x1b[2Jb", strings.NewReader("MAILTO=x\n@daily\n@hourly"), user)
	const message = ": the command is missing; write it after the schedule, on the same line"
	list, _ := errors.AsType[*crontab.Error](err)
	equal(t, list.Error(), `"a\x1b[2Jb":2`+message+"\n"+`"a\x1b[2Jb":3`+message)
	wantProblems(t, list.Warnings, "MAILTO")
}

func TestMessagesKeepSecrets(t *testing.T) {
	_, err := crontab.Parse("jobs", strings.NewReader(`export PASS=hunter2
PASS="hunter2
PASS=$hunter2 # x
1PASS=hunter2 a b c d e
$PASS=hunter2
@daily PASS=hunter2 backup
* * * mysql -phunter2 db
* * * * PASS=hunter2 backup
@every PASS=hunter2 root backup
* * * * * root mysql -phunter2 %x`), system)
	list, _ := errors.AsType[*crontab.Error](err)
	if text := fmt.Sprint(list.Problems, list.Warnings); strings.Contains(text, "hunter2") {
		t.Error(text)
	}
}

func TestLimits(t *testing.T) {
	numbered := func(format string, n int) string {
		var b strings.Builder
		for i := range n {
			fmt.Fprintf(&b, format, i)
		}
		return b.String()
	}
	for want, tc := range map[string]struct{ most, more string }{
		"4 MiB":         {strings.Repeat("#"+strings.Repeat(" ", 1022)+"\n", 4096), "\n"},
		"64 KiB":        {"@daily " + strings.Repeat("x", 64<<10-7), "x"},
		"10000 entries": {numbered("@every 1s job %d\n", 10_000), "@daily a\n@daily b"},
		"500 variables": {numbered("V%d=1\n", 500) + "V0=2\n", "A=1\nB=1"},
		"NUL bytes":     {"@daily a", "\x00"},
	} {
		parse(t, user, tc.most)
		wantProblems(t, refuse(t, user, tc.most+tc.more), want)
	}
	got := refuse(t, user, strings.Repeat("prose\n", 5000))
	wantProblems(t, got[1000:], "stopped after 1000 errors")
}

func FuzzParse(f *testing.F) {
	for _, text := range []string{
		sample, "\xff\xfe@\x00", "@daily root a\n@daily root a", "~ ~ ~ ~ ~ a b", "1~9/3,~ ~5 29~ feb~dec sat~sun a b", "@reboot a b", "@every", "-", "-@", "A='",
		"# scheduler: start=2026-09-06 end=9999-12-31 tz=America/Santiago\n@daily a b", "# scheduler: name=\x1b x\n#\n#@daily a", "* * * * * \\ %\\", "\x1b[0m=1",
	} {
		f.Add(text, false)
		f.Add(text, true)
	}
	validName := regexp.MustCompile(`^[\w.:-]{1,128}$`)
	f.Fuzz(func(t *testing.T, text string, isSystem bool) {
		printable := func(list []crontab.Problem) {
			for _, p := range list {
				if strings.ContainsFunc(p.Message, func(r rune) bool { return !strconv.IsPrint(r) }) {
					t.Fatalf("the message is not printable: %q", p.Message)
				}
			}
		}
		table, err := crontab.Parse("jobs", strings.NewReader(text), crontab.Config{System: isSystem})
		if err != nil {
			printable(problems(t, err))
			return
		}
		printable(table.Warnings)
		seen := map[string]bool{}
		for _, e := range table.Entries {
			if !validName.MatchString(e.Name) || seen[e.Name] || e.Command == "" || (e.User != "") != isSystem {
				t.Fatalf("bad entry: %+v", e)
			}
			seen[e.Name] = true
			if _, err := cron.Parse(e.Expr, cron.In(e.Location)); (err != nil) != (e.Schedule == nil) {
				t.Fatalf("entry %+v: %v", e, err)
			}
		}
	})
}
