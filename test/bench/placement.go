//go:build bench

package main

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"

	"berth.dev/berth/test/tools"
)

func benchPlacement(ctx context.Context, results *table) {
	args := []string{"-test.run=none", "-test.bench=.", fmt.Sprint("-test.count=", *runs)}
	out, err := exec.CommandContext(ctx, tools.Path("placement.test"), args...).Output()
	must(err)
	for benchmark, r := range []row{
		{name: "Where a 3-volume instance fits among 1,000 nodes", unit: "ms", target: 2},
		{name: "Refusing the worst input, with its reason", unit: "ms", target: 50},
	} {
		var times []float64
		pattern := regexp.MustCompile([]string{"ThreeVolumes", "WorstInput"}[benchmark] + `\S*\s+\d+\s+(\d+) ns/op`)
		for _, match := range pattern.FindAllSubmatch(out, -1) {
			ns, err := strconv.ParseFloat(string(match[1]), 64)
			must(err)
			times = append(times, ns/1e6)
		}
		r.figure = median(times)
		results.add(r)
	}
}
