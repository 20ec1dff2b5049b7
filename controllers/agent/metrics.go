package agent

import (
	"github.com/prometheus/client_golang/prometheus"
)

// The agent serves the figures that change too often for the ledger. The manager serves the rest.
var (
	diskLabels   = []string{"node", "pool", "disk", "disk_id"}
	volumeLabels = []string{"node", "pool", "volume", "claim_namespace", "claim"}

	diskUsed     = prometheus.NewDesc("berth_disk_used_bytes", "What a disk's volumes hold.", diskLabels, nil)
	volumeUsed   = prometheus.NewDesc("berth_volume_used_bytes", "What a volume holds.", volumeLabels, nil)
	volumeInodes = prometheus.NewDesc("berth_volume_used_inodes", "Files and directories in a volume.",
		volumeLabels, nil)
)

// gauge is a sample with all of its labels but the node.
type gauge struct {
	desc   *prometheus.Desc
	value  int64
	labels []string
}

func gaugesOf(sites []*site, readings map[string]reading) []gauge {
	var gauges []gauge
	for _, s := range sites {
		r, measured := readings[s.fs.ID]
		if !s.reachable || !measured {
			continue
		}
		var sum int64
		for _, v := range s.volumes {
			if vol, exists := s.found[string(v.ID)]; exists && !r.usage[v.ID].failed {
				usage := r.usage[v.ID]
				labels := []string{s.status.Pool, vol.ID, vol.Record.Namespace, vol.Record.Claim}
				gauges = append(gauges, gauge{volumeUsed, usage.total(), labels}, gauge{volumeInodes, usage.Inodes, labels})
				sum += usage.total()
			}
		}
		gauges = append(gauges, gauge{diskUsed, sum, []string{s.status.Pool, s.status.Path, s.status.ID}})
	}
	return gauges
}

// Describe implements prometheus.Collector.
func (a *Agent) Describe(ch chan<- *prometheus.Desc) {
	ch <- diskUsed
	ch <- volumeUsed
	ch <- volumeInodes
}

// Collect implements prometheus.Collector. It touches no disk.
func (a *Agent) Collect(ch chan<- prometheus.Metric) {
	a.meters.mu.Lock()
	gauges := a.meters.gauges
	a.meters.mu.Unlock()
	for _, g := range gauges {
		labels := append([]string{a.Node}, g.labels...)
		if m, err := prometheus.NewConstMetric(g.desc, prometheus.GaugeValue, float64(g.value), labels...); err == nil {
			ch <- m
		}
	}
}
