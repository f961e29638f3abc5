package crontab

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// A Digest differs between two times if what [Load] would read does.
type Digest [sha256.Size]byte

// DigestOf reads the files, and those in the folders. It reads no pipe.
func DigestOf(paths []string) Digest {
	sum := sha256.New()
	for _, path := range paths {
		digestFile(sum, path)
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			continue
		}
		children, _ := os.ReadDir(path) // One that cannot be read counts as empty.
		for _, child := range children {
			if skipReason(child.Name()) == "" {
				digestFile(sum, filepath.Join(path, child.Name()))
			}
		}
	}
	return Digest(sum.Sum(nil))
}

func digestFile(sum io.Writer, path string) {
	l := newLoader(Config{})
	text := l.textOf(path)
	fmt.Fprintf(sum, "%q %v %d\n%s", path, l.problems, len(text), text)
}
