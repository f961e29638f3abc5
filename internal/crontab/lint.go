package crontab

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	inlineOptions = regexp.MustCompile(`\s#\s*scheduler:`)
	// scheduleTail is what a stray blank leaves of a schedule, as in "mon - fri"
	// and "@every 1h 30m".
	scheduleTail = regexp.MustCompile(`^([-,]|(\d+[hms])+\s)`)
)

// lint warns of what is valid in an entry but often a mistake. The command is
// as it was written, before splitStdin.
func (p *fileParser) lint(e Entry, command string) {
	if e.Reboot {
		p.warnf(p.at, "@reboot runs once each time a replica starts, on that replica: not once for the cluster")
	}
	if strings.Count(command, "%") > strings.Count(e.Command+e.Stdin, "%") {
		p.warnf(p.at, `an unescaped %% ends the command, and the rest is its standard input; write \%% for a percent sign`)
	}
	if backslashes := len(command) - len(strings.TrimRight(command, `\`)); backslashes%2 == 1 {
		p.warnf(p.at, `a \ at the end does not continue the line; write the whole command on one line`)
	}
	if scheduleTail.MatchString(command) {
		p.warnf(p.at, "the command starts with what looks like more of the schedule; a field or a duration has no blanks in it")
	}
	if inlineOptions.MatchString(command) {
		p.warnf(p.at, `"# scheduler:" after a command sets no options; move it to a line of its own above the entry`)
	}
	if !p.config.System && !p.warnedSystem && startsWithUser(p.at.File, command) {
		p.warnedSystem = true
		user, _ := cutWord(command)
		p.warnf(p.at, "%.64q looks like a user, but is run as the command; pass --system if this is a system crontab", user)
	}
	if e.Schedule != nil {
		p.lintSchedule(e)
	}
}

func (p *fileParser) lintSchedule(e Entry) {
	if strings.HasPrefix(strings.ToLower(e.Expr), "@every") {
		return
	}
	tz := strings.TrimPrefix(p.getenv("TZ"), "Etc/")
	byDefault := e.Location == p.config.Location && p.getenv("CRON_TZ") == ""
	if byDefault && tz != "" && tz != e.Location.String() && !p.warnedTZ {
		p.warnedTZ = true
		p.warnf(p.at, "TZ is passed to the command, but the schedule is in %s; set CRON_TZ to move the schedule", e.Location)
	}
	if p.config.Supercronic {
		return // The rest is about what cron itself would make of the fields.
	}
	for i, word := range strings.Fields(e.Expr) {
		f := timeFields()[i]
		for item := range strings.SplitSeq(word, ",") {
			from, text, stepped := strings.Cut(item, "/")
			if stepped && !strings.ContainsAny(from, "*?-") {
				p.warnf(p.at, "%q is read as a range from %s to the end of the %s field; cron itself needs that range written out", item, from, f.name)
			}
			// A step of the field's whole length, as in */60, does what it says.
			if step, err := strconv.Atoi(text); err == nil && step > f.last-f.first+1 {
				p.warnf(p.at, "the step in %q is longer than the %s field, so only the first value matches; for a true interval, use @every", item, f.name)
			}
		}
	}
}

// startsWithUser guesses whether a command is in fact a user and a command.
func startsWithUser(file, command string) bool {
	first, rest := cutWord(command)
	second, _ := cutWord(rest)
	if second == "" || !userName.MatchString(first) {
		return false
	}
	// These are no programs' names, unlike mysql, mail or git.
	users := []string{"root", "nobody", "daemon", "www-data", "www", "apache", "ubuntu", "ec2-user", "admin", "operator"}
	return slices.Contains(users, first) || second == "cd" || second == "[" ||
		file == "/etc/crontab" || filepath.Base(filepath.Dir(file)) == "cron.d"
}
