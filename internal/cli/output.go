package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/internal/core/notice"
)

// safe keeps users' text from moving the cursor or forging a line.
func safe(text string) string { return notice.Clip(text, 4096) }

// format is the -o flag.
type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if value != "wide" && value != "json" && value != "yaml" {
		return errors.New("write wide, json or yaml")
	}
	*f = format(value)
	return nil
}

func (f *format) bind(cmd *cobra.Command) {
	cmd.Flags().VarP(f, "output", "o", "wide, json or yaml")
	choices := cobra.FixedCompletions([]string{"wide", "json", "yaml"}, cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", choices))
}

func (f format) structured() bool { return f == "json" || f == "yaml" }

// encode writes items for programs.
func encode[T any](a *app, f format, items []T) error {
	list := struct {
		Items []T `json:"items"`
	}{append([]T{}, items...)}
	data, err := json.MarshalIndent(list, "", "  ")
	data = append(data, '\n')
	if err == nil && f == "yaml" {
		data, err = yaml.JSONToYAML(data)
	}
	a.printf("%s", data)
	return err
}

// column is one column of a table.
type column[T any] struct {
	title string
	wide  bool
	cell  func(T) string
}

func show[T any](a *app, f format, items []T, columns []column[T], none string) error {
	if f.structured() {
		return encode(a, f, items)
	}
	if len(items) == 0 {
		a.warnf("%s", none)
		return nil
	}
	lines := make([]strings.Builder, len(items)+1)
	for _, c := range columns {
		if c.wide && f != "wide" {
			continue
		}
		lines[0].WriteString(c.title + "\t")
		for i, item := range items {
			cell := safe(c.cell(item))
			if cell == "" {
				cell = "-"
			}
			lines[i+1].WriteString(cell + "\t")
		}
	}
	table := tabwriter.NewWriter(a.Out, 0, 0, 2, ' ', 0)
	for i := range lines {
		_, _ = fmt.Fprintln(table, strings.TrimSuffix(lines[i].String(), "\t"))
	}
	return table.Flush()
}

func age(t *metav1.Time) string {
	if t == nil {
		return ""
	}
	return duration.HumanDuration(time.Since(t.Time))
}
