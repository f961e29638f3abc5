package crontab

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	firstYear, lastYear = 1970, 2099

	supercronicCure = `a crontab has no seconds field and no year field; write five fields or "@every 10s", or pass --supercronic, which reads six and seven fields as that tool does`
)

var yearItem = regexp.MustCompile(`^(?:[*?]|(19[789]\d|20\d\d)(?:-(19[789]\d|20\d\d))?)(?:/([1-9]\d?))?$`)

// parseYears returns in order the years of a year field, or nil if text is none.
func parseYears(text string) (years []int) {
	for item := range strings.SplitSeq(text, ",") {
		m := yearItem.FindStringSubmatch(item)
		if m == nil {
			return nil
		}
		number := func(text string, ifEmpty int) int {
			if n, err := strconv.Atoi(text); err == nil {
				return n
			}
			return ifEmpty
		}
		from, through := number(m[1], firstYear), number(m[2], lastYear)
		if m[1] != "" && m[2] == "" && m[3] == "" {
			through = from
		}
		for year := from; year <= through; year += number(m[3], 1) {
			years = append(years, year)
		}
	}
	slices.Sort(years)
	return slices.Compact(years)
}

// hasMoreFields reports whether what follows five fields is surely more of the
// schedule. A lone name such as "mon" could be a program.
func hasMoreFields(rest string) bool {
	sixth, after := cutWord(rest)
	seventh, _ := cutWord(after)
	if startsWithField(rest) {
		return strings.ContainsAny(sixth, "*?,-#0123456789") || parseYears(seventh) != nil
	}
	return parseYears(sixth) != nil
}

// cutSupercronic goes on from five fields as supercronic does: seven fields are
// seconds, those five and a year, and six are those five and a year.
func cutSupercronic(five []string, rest string) (schedule []string, command string) {
	sixth, afterSixth := cutWord(rest)
	seventh, afterSeventh := cutWord(afterSixth)
	switch {
	case startsWithField(rest) && parseYears(seventh) != nil:
		return append(five, sixth, seventh), afterSeventh
	case parseYears(sixth) != nil:
		return append(five, sixth), afterSixth
	}
	return five, rest
}

// setSupercronicSchedule is setSchedule for five to seven fields. The years become a start and an end.
func (e *Entry) setSupercronicSchedule(words []string) error {
	fields := slices.Clone(words)
	var years []int
	if len(fields) > 5 {
		fields, years = fields[:len(fields)-1], parseYears(fields[len(fields)-1])
	}
	if len(years) > 0 {
		first, last := years[0], years[len(years)-1]
		if last-first >= len(years) {
			return fmt.Errorf("the years %.64q have gaps; write an entry for each unbroken range", words[len(words)-1])
		}
		if first > firstYear {
			e.Options.Start = time.Date(first, 1, 1, 0, 0, 0, 0, e.Location)
		}
		if last < lastYear {
			e.Options.End = time.Date(last+1, 1, 1, 0, 0, 0, 0, e.Location).Add(-time.Second)
		}
	}

	// To supercronic a day field with a step is a restriction like any other, and
	// one with a bare star anywhere is none.
	monthDays, weekdays := &fields[len(fields)-3], &fields[len(fields)-1]
	for _, days := range []*string{monthDays, weekdays} {
		if slices.ContainsFunc(strings.Split(*days, ","), func(item string) bool { return item == "*" || item == "?" }) {
			*days = "*"
		}
	}
	if *monthDays != "*" && *weekdays != "*" {
		*monthDays, *weekdays = strings.Replace(*monthDays, "*", "1-31", 1), strings.Replace(*weekdays, "*", "0-6", 1)
	}
	return e.setExpr(fields)
}
