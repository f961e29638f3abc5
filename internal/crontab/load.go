package crontab

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Load reads crontab files, and the files directly inside folders. If anything
// is wrong it returns no table, and an [*Error] that names every bad line.
func Load(paths []string, config Config) (*Table, error) {
	l := newLoader(config)
	for _, path := range paths {
		switch info, err := os.Stat(path); {
		case err != nil:
			l.unreadable(path, err)
		case info.IsDir():
			l.folder(path)
		default:
			l.file(path, info)
		}
	}
	return l.finish()
}

// A loader gathers the entries and problems of all files.
type loader struct {
	config   Config
	table    Table
	problems []Problem
	files    []fs.FileInfo       // those read so far
	names    map[string]Position // where each name option was given
	stopped  bool                // a limit was passed
}

func newLoader(config Config) *loader {
	config.Location = cmp.Or(config.Location, time.UTC)
	return &loader{config: config, names: map[string]Position{}}
}

func (l *loader) warnf(at Position, format string, args ...any) {
	l.table.Warnings = append(l.table.Warnings, Problem{at, fmt.Sprintf(format, args...)})
}

func (l *loader) errorf(at Position, format string, args ...any) {
	if l.stopped {
		return
	}
	if len(l.problems) == maxProblems {
		format, args = "stopped after %d errors; is this a crontab?", []any{maxProblems}
		l.stopped = true
	}
	l.problems = append(l.problems, Problem{at, fmt.Sprintf(format, args...)})
}

func (l *loader) unreadable(path string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the position has the path, safely quoted
	}
	l.errorf(Position{File: path}, "cannot be read: %v", err)
}

func (l *loader) finish() (*Table, error) {
	if len(l.problems) == 0 { // Otherwise a name may be missing only because its line is bad.
		l.nameEntries()
		l.checkChains()
	}
	if len(l.problems) > 0 {
		return nil, &Error{Problems: l.problems, Warnings: l.table.Warnings}
	}
	if len(l.table.Entries) == 0 {
		l.warnf(Position{}, "no entries were found, so nothing will run")
	}
	return &l.table, nil
}

func (l *loader) file(path string, info fs.FileInfo) {
	if slices.ContainsFunc(l.files, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
		l.warnf(Position{File: path}, "skipped: this file has been read already")
		return
	}
	l.files = append(l.files, info)
	f, err := os.Open(path)
	if err != nil {
		l.unreadable(path, err)
		return
	}
	defer f.Close()
	l.read(path, f)
}

func (l *loader) folder(dir string) {
	children, err := os.ReadDir(dir)
	if err != nil {
		l.unreadable(dir, err)
		return
	}
	for _, child := range children {
		name := child.Name()
		// Kubernetes keeps a mounted ConfigMap in "..data" and a dated folder,
		// and links to each of its files from beside them.
		if strings.HasPrefix(name, "..") {
			continue
		}
		at := Position{File: filepath.Join(dir, name)}
		if reason := skipReason(name); reason != "" {
			l.warnf(at, "skipped: its name is that of %s", reason)
			continue
		}
		switch info, err := os.Stat(at.File); {
		case err != nil:
			l.unreadable(at.File, err)
		case info.IsDir():
			l.warnf(at, "skipped: it is a folder inside a folder; name it as an argument to read it")
		case !info.Mode().IsRegular():
			l.warnf(at, "skipped: it is not a regular file")
		default:
			// On Debian, adding any extension is the way to switch a file off.
			if ext := filepath.Ext(name); ext != "" && ext != ".cron" && ext != ".crontab" {
				l.warnf(at, "this file is read, though Debian's cron skips names with a dot; end its name in .disabled to skip it, or in .cron to keep it")
			}
			l.file(at.File, info)
		}
	}
}

var (
	backupName   = regexp.MustCompile(`(?i)^#|[~,]$|,v$|\.(bak|backup|old|orig|rej|save(\.\d+)?|sw[a-p]|tmp)$`)
	leftoverName = regexp.MustCompile(`\.(dpkg-\w+|ucf-\w+|rpm(new|orig|save)|pac(new|orig|save)|apk-new|cfsaved)$`)
)

// skipReason says why a file of this name in a folder is no crontab, if so.
func skipReason(name string) string {
	switch {
	case strings.HasPrefix(name, "."):
		return "a hidden file"
	case backupName.MatchString(name):
		return "a backup"
	case leftoverName.MatchString(name):
		return "a package manager's leftover"
	case strings.HasSuffix(name, ".disabled"):
		return "a disabled file"
	case strings.HasPrefix(name, "README"):
		return "documentation"
	}
	return ""
}
