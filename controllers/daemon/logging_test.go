package daemon

import (
	"bytes"
	"log/slog"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
)

// counted is a value that knows how often it was formatted.
type counted struct{ times *int }

func (c counted) LogValue() slog.Value {
	*c.times++
	return slog.StringValue("seen")
}

func TestALoggersValuesAreFormattedOnlyForALine(t *testing.T) {
	g, times := NewWithT(t), 0
	var out bytes.Buffer
	logger := newLogger(&out, false).WithValues("first", counted{&times})
	one, other := logger.WithValues("name", "one"), logger.WithValues("name", "other")
	other.V(1).Info("Too fine")
	g.Expect(times).To(BeZero())
	g.Expect(out.String()).To(BeEmpty())

	one.Info("Done", "last", 3)
	g.Expect(out.String()).To(HaveSuffix(`"level":"INFO","msg":"Done","first":"seen","name":"one","last":3}` + "\n"))
	slog.New(logr.ToSlogHandler(other)).WithGroup("group").Info("Done", "last", 3)
	g.Expect(out.String()).To(HaveSuffix(`"first":"seen","name":"other","group":{"last":3}}` + "\n"))
}

func TestVerboseLogsMore(t *testing.T) {
	var out bytes.Buffer
	newLogger(&out, true).WithValues("name", "one").V(1).Info("Fine")
	NewWithT(t).Expect(out.String()).To(ContainSubstring(`"msg":"Fine","name":"one"`))
}
