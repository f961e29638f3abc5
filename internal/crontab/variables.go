package crontab

import (
	"errors"
	"io/fs"
	"os"
	"strings"
)

// ReadVariables returns as "NAME=value" the variables of an entry's env-file,
// which has comments and assignments as a crontab does, each perhaps after
// "export". Its errors repeat no value.
func ReadVariables(path string) ([]string, error) {
	l := newLoader(Config{})
	p := fileParser{loader: l, at: Position{File: path}}
	for line := range strings.Lines(l.textOf(path)) {
		p.at.Line++
		if line = trimLine(line); line == "" || line[0] == '#' {
			continue
		}
		if word, rest := cutWord(line); word == "export" {
			line = rest
		}
		if name, value, ok := cutAssignment(line); !ok {
			p.errorf(p.at, "the line is no assignment; write NAME=value, all on one line")
		} else if value, ok = p.unquote(name, value); ok {
			p.setenv(name, value)
		}
	}
	if len(l.problems) > 0 {
		return nil, errors.New(l.problems[0].String())
	}
	return p.env, nil
}

// textOf returns the text of a regular file. Opening a pipe could wait for ever.
func (l *loader) textOf(path string) string {
	info, err := os.Stat(path)
	if err == nil && info.Mode()&fs.ModeType != 0 {
		err = errors.New("it is not a regular file")
	}
	var f *os.File
	if err == nil {
		f, err = os.Open(path)
	}
	if err != nil {
		l.unreadable(path, err)
		return ""
	}
	defer f.Close()
	return l.decode(path, f)
}
