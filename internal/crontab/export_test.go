package crontab

import "io"

// Parse is [Load] for one crontab that is already open. Positions carry name.
func Parse(name string, r io.Reader, config Config) (*Table, error) {
	l := newLoader(config)
	l.read(name, r)
	return l.finish()
}
