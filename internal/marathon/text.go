package marathon

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is the most that is read.
const maxFileBytes = 16 << 20

// ReadText returns UTF-8 with no byte order mark, from UTF-8 or UTF-16 with or without one.
func ReadText(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than %d MiB; split it", maxFileBytes>>20)
	}
	// JSON and YAML start with an ASCII character, so a zero byte gives UTF-16 away.
	var fallback transform.Transformer = transform.Nop
	if len(data) >= 2 && data[0] == 0 {
		fallback = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	} else if len(data) >= 2 && data[1] == 0 {
		fallback = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(fallback), data); err != nil {
		return nil, err
	}
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it is not UTF-8 or UTF-16 text; save it as UTF-8")
	}
	return data, nil
}
