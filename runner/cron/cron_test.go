package cron_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tenure/tenure/runner/cron"
)

func mustParse(t *testing.T, expr string, opts ...cron.Option) *cron.Schedule {
	t.Helper()
	s, err := cron.Parse(expr, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func mustLoad(t *testing.T, name string) *time.Location {
	t.Helper()
	loc, err := cron.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return loc
}

func instant(t *testing.T, text string) time.Time {
	t.Helper()
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

func TestTicks(t *testing.T) {
	for _, tc := range []struct{ name, expr, after, want string }{
		{"strictly after", "0 9 * * *", "2026-01-01T09:00:00Z", "2026-01-02T09:00:00Z"},
		{"a nanosecond before", "0 9 * * *", "2026-01-01T08:59:59.999999999Z", "2026-01-01T09:00:00Z"},
		{"seconds", "*/20 * * * * *", "2026-01-01T00:00:20.5Z", "2026-01-01T00:00:40Z 2026-01-01T00:01:00Z"},
		{"odd days that are Mondays", "0 0 */2 * 1", "2026-01-01T00:00:00Z", "2026-01-05T00:00:00Z 2026-01-19T00:00:00Z 2026-02-09T00:00:00Z"},
		{"odd days or Mondays", "0 0 1-31/2 * 1", "2026-01-10T00:00:00Z", "2026-01-11T00:00:00Z 2026-01-12T00:00:00Z 2026-01-13T00:00:00Z"},
		{"a star that is not first does not join the days", "0 0 13 * 1,*", "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"},
		{"no such date, but Mondays", "0 0 30 2 mon", "2026-01-01T00:00:00Z", "2026-02-02T00:00:00Z"},
		{"short months", "0 0 31 * *", "2026-01-31T00:00:00Z", "2026-03-31T00:00:00Z 2026-05-31T00:00:00Z"},
		{"leap days eight years apart", "0 0 29 2 *", "2096-02-29T00:00:00Z", "2104-02-29T00:00:00Z"},
		{"leap Sundays forty years apart", "0 0 29 2 */7", "2088-02-29T00:00:00Z", "2128-02-29T00:00:00Z"},
		{"before the epoch", "0 12 * * *", "1969-12-30T13:00:00Z", "1969-12-31T12:00:00Z 1970-01-01T12:00:00Z"},
		{"from the zero time", "TZ=Etc/GMT+5 @daily", "0001-01-01T00:00:00Z", "0001-01-01T00:00:00-05:00"},

		{"every counts from the epoch", "@every 7m", "2026-01-02T00:00:00Z", "2026-01-02T00:02:00Z 2026-01-02T00:09:00Z"},
		{"every before the epoch", "@every 10s", "1969-12-31T23:59:45.5Z", "1969-12-31T23:59:50Z 1970-01-01T00:00:00Z"},
		{"every ignores clock changes", "TZ=America/New_York @every 24h", "2026-03-07T00:00:00Z", "2026-03-07T19:00:00-05:00 2026-03-08T20:00:00-04:00"},

		{"fixed time in a gap", "TZ=America/New_York 30 2 * * *", "2026-03-07T12:00:00Z", "2026-03-08T03:00:00-04:00 2026-03-09T02:30:00-04:00"},
		{"fixed time in a repeat", "TZ=America/New_York 30 1 * * *", "2026-10-31T12:00:00Z", "2026-11-01T01:30:00-04:00 2026-11-02T01:30:00-05:00"},
		{"asked during a repeat", "TZ=America/New_York 30 1 * * *", "2026-11-01T01:10:00-05:00", "2026-11-02T01:30:00-05:00"},
		{"several ticks in a gap and at its end", "TZ=America/New_York 0,30 2,3 * * *", "2026-03-07T12:00:00Z", "2026-03-08T03:00:00-04:00 2026-03-08T03:30:00-04:00"},
		{"a starred hour skips a gap", "TZ=America/New_York 30 * * * *", "2026-03-08T01:00:00-05:00", "2026-03-08T01:30:00-05:00 2026-03-08T03:30:00-04:00"},
		{"a starred minute skips a gap", "TZ=America/New_York */30 2 * * *", "2026-03-07T12:00:00Z", "2026-03-09T02:00:00-04:00"},
		{"hourly follows a repeat", "TZ=America/New_York @hourly", "2026-11-01T00:30:00-04:00", "2026-11-01T01:00:00-04:00 2026-11-01T01:00:00-05:00 2026-11-01T02:00:00-05:00"},
		{"starred seconds leave a time fixed", "TZ=America/New_York */30 30 2 * * *", "2026-03-07T12:00:00Z", "2026-03-08T03:00:00-04:00 2026-03-09T02:30:00-04:00"},
		{"a midnight gap keeps the weekday", "TZ=America/Santiago 0 9 * * 6", "2026-09-05T09:00:00-04:00", "2026-09-12T09:00:00-03:00"},
		{"daily in a midnight gap", "TZ=America/Santiago @daily", "2026-09-05T09:00:00-04:00", "2026-09-06T01:00:00-03:00 2026-09-07T00:00:00-03:00"},
		{"half-hour gap", "TZ=Australia/Lord_Howe 15 2 * * *", "2026-10-03T00:00:00Z", "2026-10-04T02:30:00+11:00 2026-10-05T02:15:00+11:00"},
		{"half-hour repeat", "TZ=Australia/Lord_Howe 45 1 * * *", "2026-04-04T00:00:00Z", "2026-04-05T01:45:00+11:00 2026-04-06T01:45:00+10:30"},
		{"two-hour gap", "TZ=Antarctica/Troll 30 1,2 * * *", "2026-03-28T12:00:00Z", "2026-03-29T03:00:00+02:00 2026-03-30T01:30:00+02:00"},
		{"skipped day", "TZ=Pacific/Apia 0 9 * * *", "2011-12-29T09:00:00-10:00", "2011-12-31T00:00:00+14:00 2011-12-31T09:00:00+14:00"},
		{"repeated day", "TZ=Pacific/Kwajalein 0 9 * * *", "1969-09-30T08:00:00+11:00", "1969-09-30T09:00:00+11:00 1969-10-01T09:00:00-12:00"},
		{"the last day of a far leap year", "TZ=Europe/Berlin 0 12 * * *", "2040-12-30T12:00:00Z", "2040-12-31T12:00:00+01:00 2041-01-01T12:00:00+01:00"},
		{"the summer after a far leap year", "TZ=Europe/Berlin 0 12 1 7 *", "2040-12-31T12:00:00Z", "2041-07-01T12:00:00+02:00"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s, after, want := mustParse(t, tc.expr), instant(t, tc.after), strings.Fields(tc.want)
			var got []string
			tick := after
			for range want {
				tick = s.Next(tick)
				got = append(got, tick.Format(time.RFC3339Nano))
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("ticks of %q (-want +got):\n%s", tc.expr, diff)
			}
			if n := s.Count(after, tick); n != int64(len(want)) {
				t.Errorf("Count through the last tick = %d, want %d", n, len(want))
			}
			if n := s.Count(after, tick.Add(-time.Nanosecond)); n != int64(len(want)-1) {
				t.Errorf("Count to just before the last tick = %d, want %d", n, len(want)-1)
			}
			if n := s.Count(tick, after); n != 0 {
				t.Errorf("Count backwards = %d, want 0", n)
			}
		})
	}
}

func TestSpellingsOfOneSchedule(t *testing.T) {
	for plain, spellings := range map[string][]string{
		"0 0 * * 0":            {"0 0 * * 7", "0 0 * * SUN", "0 0 * * Sunday", "0 0 * * sun-sun", "0 0 * * 7-7", "0 0 * * 7/2", "@weekly", "0 0 0 ? * 0"},
		"0 0 * * 0,6":          {"0 0 * * sat-sun", "0 0 * * 6-7", "0 0 * * 6-0"},
		"0 0 * * 0,1,3,5":      {"0 0 * * 1-7/2", "0 0 * * mon-sun/2"},
		"0 0 * * 1,3,5":        {"0 0 * * mon/2", "0 0 * * mOn-Fri/2"},
		"0 0 * * 2,4,6":        {"0 0 * * 2-7/2"},
		"0 0 * * *":            {"@daily", "@MIDNIGHT", "0 0 * * 0-7", "00 00 * * *", " 0\t0  *\u00a0* *\r\n"},
		"0 * * * *":            {"@hourly", "*/60 * * * *", "*/90 * * * *"},
		"0 0 1 * *":            {"@monthly", "0 0 1 * ?"},
		"0 0 1 1 *":            {"@yearly", "@annually", "0 0 1 january *"},
		"0 0 1 3,6,9,12 *":     {"0 0 1 mar-DEC/3 *", "0 0 1 3/3 *"},
		"5,25,45 * * * *":      {"5/20 * * * *", "5-59/20 * * * *", "45,5,25,5 * * * *"},
		"0,15,30,45 * * * * *": {"@every 15s", "@Every 15000ms"},
	} {
		want := mustParse(t, plain)
		for _, spelling := range spellings {
			s := mustParse(t, spelling)
			at := instant(t, "2026-01-01T00:00:00Z")
			for range 20 {
				got := s.Next(at)
				if at = want.Next(at); !got.Equal(at) {
					t.Errorf("%q ticks at %v, but %q at %v", spelling, got, plain, at)
					break
				}
			}
		}
	}
}

func TestErrorsNameCauseAndCure(t *testing.T) {
	for expr, want := range map[string]string{
		"":                               "it has no fields; write five",
		"TZ=UTC":                         "it has no fields",
		"* * * *":                        "or 6 with seconds first, not 4",
		"0 0 0 * * * 2027":               "not 7",
		"60 * * * * *":                   `second field "60": "60" is not allowed; use a number from 0 to 59`,
		"1,60 * * * *":                   `minute field "1,60": "60" is not allowed; use a number from 0 to 59`,
		"0 24 * * *":                     `hour field "24"`,
		"0 0 0 * *":                      `day-of-month field "0": "0" is not allowed; use a number from 1 to 31`,
		"0 0 * max *":                    `month field "max": "max" is not allowed; use a number from 1 to 12, or a name from jan to dec`,
		"0 0 * * 8":                      `day-of-week field "8"`,
		"+5 * * * *":                     `"+5" is not allowed`,
		"*-5 * * * *":                    `"*" is not allowed`,
		"1, * * * *":                     "a comma has no value",
		"1--2 * * * *":                   "one hyphen",
		"-1 * * * *":                     "one hyphen",
		"0 22-2 * * *":                   "write 22-23,0-2",
		"0 0 * * fri-mon":                "write 5-7,0-1",
		"*/0 * * * *":                    `the step "0" must be`,
		"*/2/2 * * * *":                  `the step "2/2" must be`,
		"*/99999999999999999999 * * * *": "the step",
		"L 0 * * *":                      "L and W stand alone in the day-of-month field",
		"0 0 1-L * *":                    "L and W stand alone",
		"0 0 1-5W * *":                   "W follows one day",
		"0 0 L-31 * *":                   "up to 30",
		"0 0 * * L":                      "L and # follow one day of the week",
		"0 0 * * mon#6":                  "fri#1 to fri#5",
		"0 0 30W 2 *":                    "never fires",
		"H * * * *":                      "H is not supported",
		"~ * * * *":                      "only in a crontab file",
		"\x1b[2J * * * *":                `"\x1b[2J" is not allowed`,
		"0 0 30 2 *":                     `never fires: month "2" has no day-of-month "30"`,
		"0 0 31 4,6,9,11 */2":            "never fires",
		// The second Sunday of March is the day that has no 02:00.
		"TZ=America/New_York * 2 8-14 3 */7": "never fires: clocks in America/New_York skip",
		"@fortnightly":                       "unknown descriptor",
		"@daily 9":                           `"9" follows the descriptor`,
		"@reboot":                            "crontab file",
		"@every":                             "takes one duration",
		"@every 1h 30m":                      "takes one duration",
		"@every 1d":                          "48h",
		"@every 0s":                          "at least 1s",
		"@every -5s":                         "at least 1s",
		"@every 500ms":                       "at least 1s",
		"@every 1.5s":                        "whole number of seconds",
		"TZ= @daily":                         `unknown time zone ""`,
		"CRON_TZ=Mars/Olympus @daily":        `unknown time zone "Mars/Olympus"; use an IANA name`,
		"TZ=europe/berlin @daily":            "case matters",
		"TZ=right/UTC @daily":                "unknown time zone",
		"TZ=posixrules @daily":               "unknown time zone",
		"TZ=Local @daily":                    "differs between machines",
		"TZ=localtime @daily":                "differs between machines",
		strings.Repeat("1,", 600):            "the limit is 1024",
	} {
		if s, err := cron.Parse(expr); err == nil || s != nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %v, %v; want an error with %q", expr, s, err, want)
		}
	}
}

func TestInRefusesZonesThatReplicasCouldNotShare(t *testing.T) {
	for want, loc := range map[string]*time.Location{
		"is nil":                     nil,
		"differs between machines":   time.Local,
		`unknown time zone "Office"`: time.FixedZone("Office", 3600),
		"differs from the IANA zone": time.FixedZone("CET", 3600),
	} {
		if _, err := cron.Parse("@daily", cron.In(loc)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestStringAndLocationCarryTheZone(t *testing.T) {
	tokyo := cron.In(mustLoad(t, "Asia/Tokyo"))
	for _, tc := range []struct {
		s          *cron.Schedule
		text, zone string
	}{
		{mustParse(t, " 0  9 * * mon "), "0 9 * * mon", "UTC"},
		{mustParse(t, "@every 1m", tokyo), "CRON_TZ=Asia/Tokyo @every 1m", "Asia/Tokyo"},
		{mustParse(t, "TZ=Europe/Berlin @daily", tokyo), "CRON_TZ=Europe/Berlin @daily", "Europe/Berlin"},
		{mustParse(t, "CRON_TZ=UTC @daily", tokyo), "@daily", "UTC"},
	} {
		if tc.s.String() != tc.text || tc.s.Location().String() != tc.zone {
			t.Errorf("got %q in %s, want %q in %s", tc.s, tc.s.Location(), tc.text, tc.zone)
		}
	}
}

func TestCountOverACentury(t *testing.T) {
	berlin := mustLoad(t, "Europe/Berlin")
	from := time.Date(2030, 1, 1, 0, 0, 0, 0, berlin)
	to := from.AddDate(100, 0, 0)
	const days = 100*365 + 24
	for expr, want := range map[string]int64{
		"* * * * * *":       days * 86400,
		"@every 1s":         days * 86400,
		"30 2 * * *":        days,
		"0 0 29 2 *":        24,
		"* 0-59 0-23 * * *": days*86400 - 100*3600, // none in each autumn's second pass
	} {
		if got := mustParse(t, expr, cron.In(berlin)).Count(from, to); got != want {
			t.Errorf("Count of %q = %d, want %d", expr, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, expr := range []string{
		"* * * * *", "*/7 5-9/2 1,15 jan-mar sat-sun", "1 2 3 4 5 6", "0 0 29 2 */7", "0 0 30 2 *", "@daily", "@every 90s",
		"TZ=UTC", "CRON_TZ=Australia/Lord_Howe 15 2 * * *", "TZ=America/New_York * 2 8-14 3 */7", ", , , , ,", "7/2 ? ? ? 7/2",
	} {
		f.Add(expr, int32(1_772_953_199))
	}
	f.Fuzz(func(t *testing.T, expr string, unix int32) {
		s, err := cron.Parse(expr)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\x1b\r\n") {
				t.Fatalf("the error has a control character: %q", err)
			}
			return
		}
		after := time.Unix(int64(unix), 0)
		next := s.Next(after)
		if !next.After(after) || next.Nanosecond() != 0 || next.Location() != s.Location() {
			t.Fatalf("Next(%v) = %v", after, next)
		}
		if before, through := s.Count(after, next.Add(-time.Second)), s.Count(after, next); before != 0 || through != 1 {
			t.Fatalf("after %v, Count is %d before the next tick and %d through it", after, before, through)
		}
		if again := mustParse(t, s.String()).Next(after); !again.Equal(next) {
			t.Fatalf("%q ticks at %v, but its String at %v", expr, next, again)
		}
	})
}
