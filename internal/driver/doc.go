// Package driver is what the libraries need on top of the MongoDB driver: what
// its errors mean, when to try again, and indexes, change streams and
// transactions that hold up on every deployment. It imports nothing else of
// this module, and only the driver's stable packages.
package driver
