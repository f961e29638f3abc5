//go:build ignore

// This is the main function of the program that release.go builds. It measures the workload that
// its argument describes, and prints the figures.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
)

func main() {
	var request releaseRequest
	if err := json.Unmarshal([]byte(os.Args[1]), &request); err != nil {
		log.Fatal(err)
	}
	t := &trial{addrs: request.Addrs}
	work := request.Work.here(settings{workers: request.Workers, window: request.Window})
	if request.Cycles != nil {
		work = request.Cycles.of(openOurs)
	}
	f, err := work(context.Background(), t)
	t.close()
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(f)
	}
	if err != nil {
		log.Fatal(err)
	}
}
