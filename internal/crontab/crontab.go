// Package crontab reads crontab files and cron.d folders into entries.
//
// The format is that of crontab(5), with options in a "# scheduler:" comment
// above an entry; docs/crontab.md is the reference. An entry depends on the
// text of the files and the [Config] alone, not on the clock, the machine or
// a file's path, so replicas agree on its name and its ticks.
package crontab

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/runner/cron"
)

const (
	maxFileBytes = 4 << 20
	maxLineBytes = 64 << 10
	maxEntries   = 10_000 // in all files together
	maxVariables = 500    // in one file
	maxProblems  = 1_000
	maxNameBytes = 128
	maxRetries   = 1_000
)

// Config says how to read the files.
type Config struct {
	// System says that entries have a user field, as in /etc/crontab.
	System bool
	// Supercronic reads files as that tool does: an entry may have seconds and a
	// year, % is an ordinary character, and assignments hold for the whole file.
	Supercronic bool
	// Mail says that MAILTO is honoured, and so draws no warning.
	Mail bool
	// Location is the zone of entries with no CRON_TZ above them and no tz
	// option. Nil means UTC.
	Location *time.Location
}

// A Table is what a set of files holds.
type Table struct {
	Entries  []Entry   // in the order read, with distinct names
	Warnings []Problem // what works, but perhaps not as its author meant
}

// An Entry is one job.
type Entry struct {
	Position

	// Name is the name option, or else made from the entry's own line. It is 1
	// to 128 ASCII letters, digits and "._:-".
	Name string
	// Reboot marks an @reboot entry, which runs once each time a replica
	// starts, on that replica. It has no Expr and no Schedule, and of the
	// Options only Timeout.
	Reboot bool
	// Expr is five fields with every ~ resolved, or a descriptor such as
	// "@daily" or "@every 10s". From supercronic's files it may have seconds too.
	// It has no zone prefix, and is [Manual] for an entry without ticks.
	Expr string
	// Location is the entry's zone. It is never nil.
	Location *time.Location
	// Schedule is Expr parsed in Location, and nil for an entry without ticks.
	Schedule *cron.Schedule

	// User is the user field of a system crontab, and otherwise empty.
	User string
	// Command is the text for the shell, with \% turned into %.
	Command string
	// Stdin is the text after the first unescaped %. It is empty or ends in a
	// newline.
	Stdin string
	// Shell is the SHELL in effect, or empty for the platform's default.
	Shell string
	// Env holds the assignments in effect as "NAME=value", one a name. Entries
	// share it: append to it freely, but do not change its elements.
	Env []string

	Options Options
}

// Manual is the Expr of an entry that runs only when it is told to.
const Manual = "@manual"

// Getenv returns the value that the crontab gives a variable of the entry, or "".
func (e Entry) Getenv(name string) string { return lookup(e.Env, name) }

func lookup(env []string, name string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// A Position is a line of a file. Line is 0 for the file as a whole, and File
// is empty for all the files together.
type Position struct {
	File string
	Line int
}

// String returns "file:line", with the file quoted if it is not plain text.
func (p Position) String() string {
	file := p.File
	if strings.ContainsFunc(file, func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }) {
		file = strconv.Quote(file)
	}
	if p.Line == 0 {
		return file
	}
	return file + ":" + strconv.Itoa(p.Line)
}

// A Problem is an error or a warning. Its message is one printable line, which
// repeats at most a word of a command and no value of an ordinary variable:
// those may hold passwords.
type Problem struct {
	Position
	Message string
}

// String returns "file:line: message".
func (p Problem) String() string {
	if p.File == "" {
		return p.Message
	}
	return fmt.Sprintf("%s: %s", p.Position, p.Message)
}

// Error lists all that is wrong with a set of files.
type Error struct {
	Problems []Problem
	Warnings []Problem // of the other lines; they are not in the error's text
}

// Error returns the problems, one a line.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}
