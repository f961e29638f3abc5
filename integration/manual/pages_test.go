// Package manual_test checks the manual: that its Go snippets compile, and that its links lead somewhere.
package manual_test

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
)

// root is the top of the repository.
const root = "../.."

// A page is a Markdown file, split into prose and fenced blocks.
type page struct {
	path   string   // from the top of the repository
	prose  []string // every line of the file, with those of fenced blocks left empty
	blocks []block
}

type block struct {
	language string
	line     int // of the first line inside the fence
	text     string
}

func parsePage(name, text string) page {
	p := page{path: name, prose: strings.Split(text, "\n")}
	fence := ""
	for i, line := range p.prose {
		trimmed := strings.TrimSpace(line)
		switch {
		case fence != "" && trimmed == fence:
			fence = ""
		case fence != "":
			p.blocks[len(p.blocks)-1].text += line + "\n"
		case strings.HasPrefix(trimmed, "```"):
			info := strings.TrimLeft(trimmed, "`")
			fence = strings.TrimSuffix(trimmed, info)
			language, _, _ := strings.Cut(strings.TrimSpace(info), " ")
			p.blocks = append(p.blocks, block{language: strings.ToLower(language), line: i + 2})
		default:
			continue
		}
		p.prose[i] = ""
	}
	return p
}

// readPages returns every Markdown file of the repository.
func readPages(t *testing.T) []page {
	t.Helper()
	var pages []page
	files := os.DirFS(root)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case path.Ext(name) != ".md":
			return nil
		}
		text, err := fs.ReadFile(files, name)
		pages = append(pages, parsePage(name, string(text)))
		return err
	})
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages: %v", len(pages), err)
	}
	return pages
}
