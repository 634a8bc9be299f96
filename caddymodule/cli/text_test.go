package cli

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestTextIsInertInATerminal(t *testing.T) {
	const hostile = "é\x1b[2J\u009b\u202e\r\n\t\x7f\U000e0001"
	if got, want := safe(hostile+"\xff"), `é\x1b[2J\u009b\u202e\r\n\t\x7f\U000e0001\xff`; got != want {
		t.Errorf("safe gives %s, want %s", got, want)
	}

	var out strings.Builder
	var back string
	if err := printJSON(&out, hostile); err != nil {
		t.Fatal(err)
	}
	line := strings.TrimSuffix(out.String(), "\n")
	if err := json.Unmarshal([]byte(line), &back); err != nil || back != hostile || safe(line) != line {
		t.Errorf("the JSON %q is not both inert and faithful: %v", line, err)
	}
}

func TestBrief(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Second: "0s", 45 * time.Second: "45s", 870 * time.Second: "14m30s", 3*time.Hour - time.Millisecond: "3h", 52*time.Hour + time.Minute: "2d4h",
	} {
		if got := brief(d); got != want {
			t.Errorf("brief(%v) = %s, want %s", d, got, want)
		}
	}
}
