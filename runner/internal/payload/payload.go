// Package payload passes stored values through a user's codec. A value is stored as JSON, or else as
// a mark that no JSON begins with, and the codec's bytes in base 64.
package payload

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

const mark = "!"

// ErrUndecodable means that this process lacks the codec or the key for a value. Another may have it.
var ErrUndecodable = errors.New("this process cannot decode it")

// A Codec is runner.Codec, which documents it.
type Codec interface {
	Encode(data []byte) ([]byte, error)
	Decode(data []byte) ([]byte, error)
}

// Encoded reports whether a stored value has been through a codec.
func Encoded(stored string) bool { return strings.HasPrefix(stored, mark) }

// Size is what a value takes that a codec has made so many bytes of.
func Size(bytes int) int { return len(mark) + base64.RawStdEncoding.EncodedLen(bytes) }

// Encode gives JSON as it is to be stored. The codec may be nil.
func Encode(codec Codec, text string) (string, error) {
	if codec == nil {
		return text, nil
	}
	data, err := call(codec.Encode, []byte(text))
	return mark + base64.RawStdEncoding.EncodeToString(data), err
}

// Decode gives a stored value as JSON. Its errors match ErrUndecodable.
func Decode(codec Codec, stored string) (string, error) {
	if !Encoded(stored) {
		return stored, nil
	}
	if codec == nil {
		return "", fmt.Errorf("%w: it was stored with a codec; see WithCodec", ErrUndecodable)
	}
	data, err := base64.RawStdEncoding.DecodeString(stored[len(mark):])
	if err == nil {
		data, err = call(codec.Decode, data)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrUndecodable, err)
	}
	return string(data), nil
}

// call keeps a codec that panics on another's bytes from failing a run.
func call(convert func([]byte) ([]byte, error), data []byte) (_ []byte, err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("the codec panicked: %v", v)
		}
	}()
	return convert(data)
}

// Same reports whether two stored values are the same JSON. Its errors match ErrUndecodable.
func Same(codec Codec, a, b string) (bool, error) {
	if a == b {
		return true, nil
	}
	a, errA := Decode(codec, a)
	b, errB := Decode(codec, b)
	if err := cmp.Or(errA, errB); err != nil {
		return false, err
	}
	return sameJSON(a, b), nil
}

// sameJSON ignores the order of fields, in which two services' types may differ.
func sameJSON(a, b string) bool {
	if a == b {
		return true
	}
	parse := func(text string) (tree any) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if decoder.Decode(&tree) != nil {
			return text
		}
		return tree
	}
	return reflect.DeepEqual(parse(a), parse(b))
}
