// Package bytesize writes sizes as people read them.
package bytesize

import "strconv"

// Binary units.
const (
	Ki int64 = 1 << (10 * (iota + 1))
	Mi
	Gi
	Ti
	Pi
)

// Down writes n with at most one decimal, never more than it is: for space on offer.
func Down(n int64) string { return format(n, false) }

// Up writes n with at most one decimal, never less than it is: for space that is needed. A need
// that exceeds an offer so never reads as equal to it.
func Up(n int64) string { return format(n, true) }

func format(n int64, up bool) string {
	n = max(n, 0)
	unit, suffix := int64(1), ""
	for _, s := range []string{"Ki", "Mi", "Gi", "Ti", "Pi"} {
		if n < unit<<10 {
			break
		}
		unit, suffix = unit<<10, s
	}
	rest := n % unit * 10
	tenths := n/unit*10 + rest/unit
	if up && rest%unit != 0 {
		tenths++
	}
	return strconv.FormatFloat(float64(tenths)/10, 'f', -1, 64) + suffix
}

// WholeMi rounds up to whole mebibytes.
func WholeMi(bytes int64) int64 { return (bytes + Mi - 1) / Mi * Mi }
