// Package compat tests the promises made to users of earlier releases: that their names, their
// stored documents and their running processes all work with this checkout. The folder testdata
// has what each release was seen to do. CONTRIBUTING.md says how to add one.
package compat
