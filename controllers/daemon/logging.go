package daemon

import (
	"context"
	"io"
	"log/slog"

	"github.com/go-logr/logr"
)

func newLogger(out io.Writer, verbose bool) logr.Logger {
	level := slog.LevelInfo
	if verbose {
		level = slog.LevelDebug
	}
	return logr.FromSlogHandler(&lazyHandler{Handler: slog.NewJSONHandler(out, &slog.HandlerOptions{Level: level})})
}

// lazyHandler formats a logger's attributes only when it writes a line. Every reconcile gets a logger
// with several of its own, and hardly any logs.
type lazyHandler struct {
	slog.Handler
	outer *lazyHandler
	attrs []slog.Attr
}

func (h *lazyHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &lazyHandler{Handler: h.Handler, outer: h, attrs: attrs}
}

func (h *lazyHandler) WithGroup(name string) slog.Handler { return h.formatted().WithGroup(name) }

func (h *lazyHandler) Handle(ctx context.Context, line slog.Record) error {
	return h.formatted().Handle(ctx, line)
}

func (h *lazyHandler) formatted() slog.Handler {
	if h.outer == nil {
		return h.Handler
	}
	return h.outer.formatted().WithAttrs(h.attrs)
}
