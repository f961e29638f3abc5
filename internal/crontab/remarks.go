package crontab

import (
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// This file tells remarks from options that are written wrongly, so that none is lost in silence.

var (
	// prefixedComment is a comment's first word, and the rest.
	prefixedComment = regexp.MustCompile(`^#[\s\p{Zs}]*(\pL+)[\s\p{Zs}:]+(.*)$`)
	leadingSetting  = regexp.MustCompile(`^[\w-]+=`)
	// separator is what may stand between an option and its value.
	separator = regexp.MustCompile(`(^|\s)-*(\pL[\w-]*)\s*[:=]`)
)

// isProse reports whether what follows "# scheduler:" is a remark, and no attempt
// at a setting such as "timeout 1h" or "pause-on-falure".
func isProse(text string) bool {
	return strings.TrimSpace(text) != "" && !strings.Contains(text, "=") && attemptedOption(text) == ""
}

// warnOfProse says that a "# scheduler:" comment is taken for a remark.
func (p *fileParser) warnOfProse(text string) {
	cure := "options are written as timeout=1h"
	if option := optionNamed(strings.Fields(text)[0]); option != "" {
		cure = "to set " + option + ", write " + option + "=VALUE"
	}
	p.warnf(p.at, `this "# scheduler:" comment sets no options, and is ignored; %s`, cure)
}

// warnOfWrongPrefix warns if a comment would hold options, had it begun with "# scheduler:".
func (p *fileParser) warnOfWrongPrefix(comment string) {
	m := prefixedComment.FindStringSubmatch(comment)
	if m == nil || !resembles(m[1], "tenure") && !resembles(m[1], "scheduler") {
		return
	}
	prefix, text := m[1], m[2]
	if leadingSetting.MatchString(text) {
		p.warnf(p.at, `a comment that begins with %q sets no options; write "# scheduler:"`, prefix)
		return
	}
	option := optionWithValue(looseWords(text))
	if strings.EqualFold(prefix, "scheduler") { // After another word, as in "Schedule after midnight", it is likely prose.
		option = attemptedOption(text)
	}
	if option != "" {
		p.warnf(p.at, `this comment sets no options; write "# scheduler: %s=VALUE"`, option)
	}
}

// attemptedOption returns an option that text seems meant to set, or "".
func attemptedOption(text string) string {
	words := looseWords(text)
	if len(words) == 0 {
		return ""
	}
	// In "name load after extract", every other word is an option.
	pairs := len(words) == 1 || len(words)%2 == 0
	for pair := range slices.Chunk(words, 2) {
		pairs = pairs && optionNamed(pair[0]) != ""
	}
	if first := optionNamed(words[0]); first != "" && (pairs || strings.HasSuffix(strings.Fields(text)[0], ":")) {
		return first
	}
	return optionWithValue(words)
}

// optionWithValue returns the first option among words that is followed by a valid value, or "".
// An option that takes any word does not count, since a sentence could follow it.
func optionWithValue(words []string) string {
	setters := new(optionComments).setters()
	for i, word := range words {
		switch option := optionLike(word); {
		case option == "pause-on-failure":
			return option
		case option != "" && i+1 < len(words) && setters[option](words[i+1]) == nil && setters[option]("the") != nil:
			return option
		}
	}
	return ""
}

// looseWords splits the start of text into options and values, whatever stands between them.
func looseWords(text string) []string {
	const most = 16 // Each is compared with every option.
	words := strings.Fields(separator.ReplaceAllString(text, "$1$2 "))
	words = words[:min(len(words), most)]
	for i, word := range words {
		words[i] = strings.Trim(word, `-,;."'`)
	}
	return words
}

// optionNamed returns the option that word is, but for a slip or two, or "".
func optionNamed(word string) string {
	if option := nearest(word, new(optionComments).setters()); resembles(word, option) {
		return option
	}
	return ""
}

// optionLike is optionNamed, and also takes related words such as "retry" and "timezone".
func optionLike(word string) string {
	const stem = 4
	word = strings.ToLower(word)
	option := nearest(word, new(optionComments).setters())
	if resembles(word, option) || len(option) > stem && strings.Contains(word, option[:stem]) || strings.HasSuffix(word, "zone") {
		return option
	}
	return ""
}

// resembles reports whether word is the wanted one, but for its case and a slip or two.
func resembles(word, wanted string) bool {
	return levenshtein.ComputeDistance(strings.ToLower(word), wanted) <= min(len(wanted)/3, 2)
}
