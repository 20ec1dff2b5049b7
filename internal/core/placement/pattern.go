package placement

import (
	"fmt"
	"regexp"
	"regexp/syntax"

	"k8s.io/utils/lru"
)

// Any tenant can write a pattern, so each limit bounds the manager's memory: the cache stays near 10 MiB.
const (
	maxPatternLength = 256
	// maxPatternSize counts the steps of the compiled program. It allows [^/]{1,255} twice.
	maxPatternSize = 1200
	cachedPatterns = 64
	cachedPaths    = 256
)

// compiled spares a task's instances from each compiling the same text.
var compiled = lru.New(cachedPatterns)

// PathPattern is an RE2 expression that must match the whole of a disk's path.
type PathPattern struct {
	expr *regexp.Regexp
	// matches remembers answers, since nodes mostly have the same paths.
	matches *lru.Cache
}

// CompilePath reads a pattern. It refuses a costly one before paying for it.
func CompilePath(text string) (*PathPattern, error) {
	if pattern, found := compiled.Get(text); found {
		return pattern.(*PathPattern), nil
	}
	if len(text) > maxPatternLength {
		return nil, fmt.Errorf("the path expression is longer than %d characters", maxPatternLength)
	}
	// Parsed alone, so that a stray parenthesis cannot slip out of the anchors.
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("the path expression %q is not valid RE2: %w", text, err)
	}
	if programSize(tree) > maxPatternSize {
		return nil, fmt.Errorf("the path expression %q repeats too much; write * or + for a large count", text)
	}
	// The outer group turns off the one-pass matcher, whose tables grow with the square of the size.
	expr, err := regexp.Compile(`(^(?:` + text + `)$)`)
	if err != nil {
		return nil, fmt.Errorf("the path expression %q is not valid RE2: %w", text, err)
	}
	pattern := &PathPattern{expr: expr, matches: lru.New(cachedPaths)}
	compiled.Add(text, pattern)
	return pattern, nil
}

// programSize estimates the steps that an expression compiles to. A counted repeat is written out in full.
func programSize(tree *syntax.Regexp) int {
	size := 0
	for _, sub := range tree.Sub {
		size += programSize(sub)
	}
	switch tree.Op {
	case syntax.OpLiteral:
		return len(tree.Rune)
	case syntax.OpCharClass:
		return 1 + len(tree.Rune)/16
	case syntax.OpRepeat:
		copies := max(tree.Min, tree.Max, 1)
		optional := copies - tree.Min
		return copies*size + optional + 1
	default:
		return size + max(1, len(tree.Sub))
	}
}

// MatchString reports whether the whole path matches.
func (p *PathPattern) MatchString(path string) bool {
	if match, found := p.matches.Get(path); found {
		return match.(bool)
	}
	match := p.expr.MatchString(path)
	p.matches.Add(path, match)
	return match
}
