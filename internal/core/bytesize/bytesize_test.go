package bytesize

import "testing"

func TestRoundingNeverHidesAShortfall(t *testing.T) {
	for _, c := range []struct {
		n        int64
		down, up string
	}{
		{-5, "0", "0"},
		{100, "100", "100"},
		{15275 * Mi, "14.9Gi", "15Gi"},
		{20 * Gi, "20Gi", "20Gi"},
		{20*Gi + 1, "20Gi", "20.1Gi"},
		{Gi - 1, "1023.9Mi", "1024Mi"},
		{16 * Pi, "16Pi", "16Pi"},
	} {
		if down, up := Down(c.n), Up(c.n); down != c.down || up != c.up {
			t.Errorf("%d: got %s and %s, want %s and %s", c.n, down, up, c.down, c.up)
		}
	}
}
