package copier

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"
)

func TestADeepPathLeavesRoomForItsCause(t *testing.T) {
	err := at("table", unix.EIO)
	for range 100 {
		err = at(strings.Repeat("\xff", 200), err)
	}
	message := at("first", err).Error()
	g := NewWithT(t)
	g.Expect(message).To(And(HavePrefix(`"first/`), HaveSuffix(`/table": input/output error`)))
	g.Expect(len(message)).To(BeNumerically("<", 200))
}
