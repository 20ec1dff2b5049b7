package plan

import "time"

// Backoff is the wait after so many failures in a row: it doubles from base, up to limit.
func Backoff(failures int32, base, limit time.Duration) time.Duration {
	for ; failures > 1 && base < limit; failures-- {
		base *= 2
	}
	return min(base, limit)
}

// Alarm keeps the earliest moment at which a decision could change with no event.
type Alarm struct {
	Now time.Time
	// After is the time until that moment, or 0 if there is none.
	After time.Duration
}

// Due reports whether t has come, and otherwise sets the alarm for it.
func (a *Alarm) Due(t time.Time) bool {
	wait := t.Sub(a.Now)
	if wait > 0 && (a.After == 0 || wait < a.After) {
		a.After = wait
	}
	return wait <= 0
}

// Elapsed is Due for a span that began at a stored time. The API keeps whole seconds, so the span
// is counted from the end of that second and is never cut short.
func (a *Alarm) Elapsed(since time.Time, span time.Duration) bool {
	return a.Due(since.Truncate(time.Second).Add(time.Second + span))
}
