package payload

import (
	"bytes"
	"errors"
	"testing"
)

// A counting codec puts a different byte before each value. It panics on empty bytes, and has no key
// for those that begin with 0.
type counting struct{ calls byte }

func (c *counting) Encode(data []byte) ([]byte, error) {
	c.calls++
	return append([]byte{c.calls}, data...), nil
}

func (*counting) Decode(data []byte) ([]byte, error) {
	if data[0] == 0 {
		return nil, errors.New("no such key")
	}
	return bytes.Clone(data[1:]), nil
}

func encoded(t *testing.T, codec Codec, text string) string {
	t.Helper()
	stored, err := Encode(codec, text)
	if err != nil {
		t.Fatal(err)
	}
	return stored
}

func TestAValueComesBackWithOrWithoutACodec(t *testing.T) {
	t.Parallel()
	const text = `"!é"`
	codec := &counting{}
	plain, stored := encoded(t, nil, text), encoded(t, codec, text)
	if Encoded(plain) || !Encoded(stored) || len(stored) != Size(len(text)+1) {
		t.Errorf("it is stored as %s and as %s", plain, stored)
	}
	for _, value := range []string{plain, stored} {
		if got, err := Decode(codec, value); got != text || err != nil {
			t.Errorf("%s gives %s, %v", value, got, err)
		}
	}
}

func TestWhatCannotBeDecodedIsLeftToAnotherProcess(t *testing.T) {
	t.Parallel()
	for stored, codec := range map[string]Codec{"!ATE": nil, "!ADE": &counting{}, "!not base 64": &counting{}, "!": &counting{}} {
		if _, err := Decode(codec, stored); !errors.Is(err, ErrUndecodable) {
			t.Errorf("Decode of %q gives %v", stored, err)
		}
		if same, err := Same(codec, "1", stored); same || !errors.Is(err, ErrUndecodable) {
			t.Errorf("Same of %q gives %v, %v", stored, same, err)
		}
	}
}

func TestValuesAreTheSameByTheirJSON(t *testing.T) {
	t.Parallel()
	codec := &counting{}
	for pair, want := range map[[2]string]bool{
		{`1`, `1`}:                               true,
		{`{"a":1,"b":2}`, `{"b":2,"a":1}`}:       true,
		{`[1,2]`, `[2,1]`}:                       false,
		{`1`, `"1"`}:                             false,
		{`9007199254740992`, `9007199254740993`}: false,
	} {
		if got, err := Same(codec, encoded(t, codec, pair[0]), encoded(t, codec, pair[1])); got != want || err != nil {
			t.Errorf("%s and %s: got %v, %v", pair[0], pair[1], got, err)
		}
	}
}
