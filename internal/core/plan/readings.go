package plan

// Readings is a set of costly observations, which are made only when a decision asks for them. A world says in
// Has which of them it has, and a plan in Needs which it lacks.
type Readings uint8

const (
	// ReadLive takes what the decision rests on from the API server itself, since a cache may lag.
	ReadLive Readings = 1 << iota
	// ReadFleet adds every node.
	ReadFleet
	// ReadOwn is the first of those that one kind of decision defines for itself.
	ReadOwn
)

// Need reports whether a world has some readings, and otherwise asks for them.
func (p *Plan) Need(wanted, has Readings) bool {
	p.Needs |= wanted &^ has
	return wanted&^has == 0
}
