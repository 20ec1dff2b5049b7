package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"berth.dev/berth/test/lab"
	"berth.dev/berth/test/tools"
)

// scenes are run as a user would type them. Each checks what it shows, so the demo fails if Berth does.
var scenes = []struct {
	title    string
	commands []string
}{
	{"Describe the disks", []string{
		"kubectl apply -f config/samples/pool.yaml",
		"kubectl wait --for=condition=Ready diskpool/local",
		"kubectl get diskpools",
	}},
	{"Run a pod on a Root, a Path and a Mount disk", []string{
		"kubectl apply -f config/samples/task-root.yaml -f config/samples/task-path.yaml -f config/samples/task-mount.yaml",
		"kubectl wait --for=condition=Ready statefultasks --all --timeout=2m",
		"kubectl berth volumes",
		`for disk in root path mount; do kubectl exec on-$disk-0 -- cat /data/log; done`,
	}},
	{"Delete a pod: it returns to its data", []string{
		"kubectl exec on-mount-0 -- sh -c 'echo still here >/data/note'",
		"kubectl delete pod on-mount-0",
		"kubectl wait --for=create pod/on-mount-0 && kubectl wait --for=condition=Ready pod/on-mount-0 --timeout=2m",
		"kubectl exec on-mount-0 -- cat /data/note /data/log",
	}},
	{"Move a volume to another node while its pod runs", []string{
		"kubectl exec on-path-0 -- sh -c 'head -c 50000000 /dev/urandom >/data/table; md5sum /data/table >/data/sum'",
		"to=$(kubectl get pod on-path-0 -o jsonpath='{.spec.nodeName}' | tr 123 231); " +
			"kubectl berth move on-path 0 --to-node $to",
		"kubectl exec on-path-0 -- md5sum -c /data/sum",
		"kubectl berth purge --trash --yes",
	}},
	{"Ask for more than any one disk has", []string{
		"sed 's/on-root/too-big/; s/100Mi/20Gi/' config/samples/task-root.yaml | kubectl apply -f -",
		"kubectl wait --for=condition=Admitted=False statefultask/too-big",
		`kubectl get statefultask too-big -o jsonpath='{.status.conditions[?(@.type=="Admitted")].message}{"\n"}'`,
	}},
	{"Delete the tasks: their space is released", []string{
		"kubectl berth disks",
		"kubectl delete statefultasks --all --wait=false",
		"kubectl wait --for=jsonpath='{.status.reservedBytes}'=0 diskpool/local --timeout=2m",
		"kubectl get diskpools",
		"kubectl berth audit",
	}},
}

func demo(ctx context.Context, l *lab.Lab) error {
	for i, scene := range scenes {
		fmt.Printf("\n== %d of %d. %s\n", i+1, len(scenes), scene.title)
		for _, line := range scene.commands {
			fmt.Println("$", line)
			cmd := exec.CommandContext(ctx, "sh", "-ec", line)
			cmd.Dir, cmd.Stdout, cmd.Stderr = tools.Root(), os.Stdout, os.Stderr
			cmd.Env = append(os.Environ(), "KUBECONFIG="+l.Kubeconfig(), "KUBECACHEDIR="+l.Dir+"/cache",
				"PATH="+tools.In("dist")+":"+tools.In(".tools", "bin")+":"+os.Getenv("PATH"))
			if err := cmd.Run(); err != nil {
				return fmt.Errorf("%s: %w", line, err)
			}
		}
	}
	fmt.Println()
	return nil
}
