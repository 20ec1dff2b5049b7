package diagnosis

import (
	"fmt"
	"strings"
)

// Examples bounds each list in a message.
const Examples = 3

// Some joins the first few items, and counts the rest.
func Some(items []string) string {
	if len(items) <= Examples {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:Examples], "; "), len(items)-Examples)
}
