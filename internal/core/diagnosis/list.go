package diagnosis

import (
	"fmt"
	"strings"
)

// Examples bounds each list in a message.
const Examples = 3

// FirstFew joins the first few items, and counts the rest.
func FirstFew(items []string) string {
	if len(items) <= Examples {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:Examples], "; "), len(items)-Examples)
}
