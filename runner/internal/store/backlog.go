package store

// MaxBacklog is how many runs of one job's Backlog are counted.
const MaxBacklog = 10_000
