package setting

import (
	"encoding/json"
	"fmt"
)

// List is a JSON array of strings. One value alone is read as a list of one, and
// a number, such as a status or an array index, as its digits.
type List []string

// UnmarshalJSON implements [json.Unmarshaler].
func (l *List) UnmarshalJSON(data []byte) error {
	values := []json.RawMessage{data}
	if data[0] == '[' || data[0] == 'n' {
		values = nil
		if err := json.Unmarshal(data, &values); err != nil {
			return err
		}
	}
	*l = nil
	for _, value := range values {
		text := string(value)
		if isNumber := value[0] == '-' || '0' <= value[0] && value[0] <= '9'; !isNumber && (value[0] != '"' || json.Unmarshal(value, &text) != nil) {
			return fmt.Errorf("%.80s is not a list of strings: put each value in quotes", data)
		}
		*l = append(*l, text)
	}
	return nil
}

// KeyList is the [List] of a limiter's key, in which [] differs from no list at all.
type KeyList []string

// UnmarshalJSON implements [json.Unmarshaler].
func (l *KeyList) UnmarshalJSON(data []byte) error {
	err := (*List)(l).UnmarshalJSON(data)
	if *l == nil && data[0] == '[' {
		*l = KeyList{}
	}
	return err
}
