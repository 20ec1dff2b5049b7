package marathon

import (
	"encoding/json"
	"math"
	"reflect"
)

// number may be written 10, 10.0 or "10", as some release of Marathon took each.
type number float64

// whole is such a number with no fraction.
type whole int32

func (n *number) UnmarshalJSON(data []byte) error {
	var text json.Number
	if err := json.Unmarshal(data, &text); err != nil {
		return &json.UnmarshalTypeError{Value: string(data), Type: reflect.TypeFor[number]()}
	}
	if text == "" {
		return nil
	}
	return json.Unmarshal([]byte(text), (*float64)(n))
}

func (w *whole) UnmarshalJSON(data []byte) error {
	var n number
	if err := n.UnmarshalJSON(data); err != nil || n < math.MinInt32 || n > math.MaxInt32 || n != number(whole(n)) {
		return &json.UnmarshalTypeError{Value: string(data), Type: reflect.TypeFor[whole]()}
	}
	*w = whole(n)
	return nil
}
