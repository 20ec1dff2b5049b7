package retry

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Pace lets each key make a few writes at once, and then one per interval. A lone change is not
// delayed, and a stream of them is handled in batches.
type Pace struct {
	Every time.Duration
	Burst int

	mu    sync.Mutex
	byKey map[string]*rate.Limiter
}

// Wait is the time until the key may write again, or 0.
func (p *Pace) Wait(key string, now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	limiter := p.byKey[key]
	if limiter == nil {
		return 0
	}
	tokens := limiter.TokensAt(now)
	if tokens >= float64(p.Burst) {
		delete(p.byKey, key)
	}
	return max(0, time.Duration((1-tokens)*float64(p.Every)))
}

// Spend counts a write.
func (p *Pace) Spend(key string, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byKey == nil {
		p.byKey = map[string]*rate.Limiter{}
	}
	if p.byKey[key] == nil {
		p.byKey[key] = rate.NewLimiter(rate.Every(p.Every), p.Burst)
	}
	p.byKey[key].ReserveN(now, 1)
}
