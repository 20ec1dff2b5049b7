package diagnosis

import (
	"fmt"
	"strings"
)

// examples bounds each list in a message.
const examples = 3

// some joins the first few items, and counts the rest.
func some(items []string) string {
	if len(items) <= examples {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:examples], "; "), len(items)-examples)
}
