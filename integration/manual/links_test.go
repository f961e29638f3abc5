package manual_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	codeSpan    = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`^#+ +(.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// anchors returns the names that GitHub gives to the page's headings.
func (p page) anchors() []string {
	var anchors []string
	seen := map[string]int{}
	for _, line := range p.prose {
		match := heading.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprintf("%s-%d", anchor, seen[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}

// brokenLinks returns the relative links that name no file, or no heading of their page.
func brokenLinks(files fs.FS, pages []page) []string {
	anchors := map[string][]string{}
	for _, p := range pages {
		anchors[p.path] = p.anchors()
	}
	var broken []string
	for _, p := range pages {
		for i, line := range p.prose {
			for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, ""), -1) {
				if strings.Contains(match[1], ":") {
					continue
				}
				file, anchor, _ := strings.Cut(match[1], "#")
				target := p.path
				if file != "" {
					target = path.Join(path.Dir(p.path), file)
				}
				if _, err := fs.Stat(files, target); err != nil {
					broken = append(broken, fmt.Sprintf("%s:%d: there is no file %s", p.path, i+1, target))
				} else if anchor != "" && !slices.Contains(anchors[target], anchor) {
					broken = append(broken, fmt.Sprintf("%s:%d: %s has no heading #%s", p.path, i+1, target, anchor))
				}
			}
		}
	}
	return broken
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, problem := range brokenLinks(os.DirFS(root), readPages(t)) {
		t.Error(problem)
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	readme, err := os.ReadFile(path.Join(root, "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(readme), "\n## Docs\n")
	for _, p := range readPages(t) {
		if path.Dir(p.path) == "docs" && !strings.Contains(table, "]("+p.path+")") {
			t.Errorf("README.md: the table under Docs has no link to %s", p.path)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := brokenLinks(fstest.MapFS{"README.md": {}, "docs/a.md": {}}, []page{
		parsePage("README.md", "# Top\n[a](docs/a.md#locks-and-run), [b](docs/b.md)\n[c](docs/a.md#comment) `f[T](x)`"),
		parsePage("docs/a.md", "## Locks, and `Run`\n```sh\n# comment\n```\n[up](../README.md#top) [here](#top)"),
	})
	want := []string{
		"README.md:2: there is no file docs/b.md",
		"README.md:3: docs/a.md has no heading #comment",
		"docs/a.md:5: docs/a.md has no heading #top",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
