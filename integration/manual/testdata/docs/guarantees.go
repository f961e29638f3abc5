package manual

import "github.com/tenure/tenure/mongolock"

var lease *mongolock.Lease
