package crontab

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/webhook"
	"github.com/tenure/tenure/mongolock"
)

func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		value, err := parse(text)
		if err == nil {
			*field = value
		}
		return err
	}
}

func oneOf[T ~string](values ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		if !slices.Contains(values, T(text)) {
			return "", fmt.Errorf("use one of %s", strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ", "))
		}
		return T(text), nil
	}
}

func parseName(text string) (string, error) {
	if text == "" || len(text) > maxNameBytes || strings.Map(nameRune, text) != text {
		return "", fmt.Errorf(`use 1 to %d characters: ASCII letters, digits and "._:-"`, maxNameBytes)
	}
	return text, nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, errors.New("use a positive duration in the units h, m, s and ms, such as 90s, 1h30m or 48h, or leave the option out")
	}
	return d, nil
}

func parseWindow(text string) (time.Duration, error) {
	d, err := parseDuration(text)
	if err == nil && d < time.Second {
		return 0, errors.New("use at least 1s, or ticks that are on time would be dropped too")
	}
	return d, err
}

func parseRetries(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > maxRetries {
		return 0, fmt.Errorf("use a number from 0 to %d", maxRetries)
	}
	return n, nil
}

func parseSwitch(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("use true or false")
	}
	return on, nil
}

func parsePath(text string) (string, error) {
	if text == "" {
		return "", errors.New("give the path of a file")
	}
	return text, nil
}

func parseLock(text string) (string, error) { return text, mongolock.Validate(text) }

func parseURL(text string) (string, error) { return text, webhook.Check(text) }

// ParseLabels reads labels, each written as KEY=VALUE, with commas between them.
func ParseLabels(text string) (map[string]string, error) {
	labels := map[string]string{}
	for pair := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(pair, "=")
		_, badKey := parseName(key)
		_, badValue := parseName(value)
		if badKey != nil || badValue != nil {
			return nil, fmt.Errorf(`write KEY=VALUE, each of 1 to %d ASCII letters, digits and "._:-"`, maxNameBytes)
		}
		if _, repeated := labels[key]; repeated {
			return nil, fmt.Errorf("the key %q is given twice, but a replica has one value for it", key)
		}
		labels[key] = value
	}
	return labels, nil
}

func parseEvents(text string) ([]Event, error) {
	all := []Event{EventFailed, EventRecovered, EventMissed, EventSkipped, EventSucceeded}
	switch text {
	case "always":
		return all, nil
	case "never":
		return []Event{}, nil
	}
	var events []Event
	for word := range strings.SplitSeq(text, ",") {
		event, err := oneOf(all...)(word)
		if err != nil {
			return nil, fmt.Errorf("%w, or several with commas between them, or always or never", err)
		}
		events = append(events, event)
	}
	return events, nil
}
