package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
)

// explanation says whether something has or would get its volumes, and if not, why.
type explanation struct {
	Subject  string        `json:"subject"`
	OK       bool          `json:"ok"`
	Reason   string        `json:"reason,omitempty"`
	Message  string        `json:"message"`
	Details  []string      `json:"details,omitempty"`
	Disks    []diskVerdict `json:"disks,omitempty"`
	NextStep string        `json:"nextStep,omitempty"`
}

type diskVerdict struct {
	Volume  string `json:"volume"`
	Node    string `json:"node"`
	Disk    string `json:"disk"`
	Verdict string `json:"verdict"`
}

// nextSteps covers the reasons whose messages hold numbers and no advice.
var nextSteps = map[string]string{
	berth.ReasonInsufficientCapacity: "Free space (kubectl berth volumes shows what is retained or trashed), or add a disk. It then starts by itself.",
	berth.ReasonNoMatchingDisk:       "Change the volume's size, types or selectors, or add a disk that matches.",
	berth.ReasonDiskUnavailable:      "Repair or uncordon the disk or its node (kubectl berth disks -o wide). It then starts by itself.",
	berth.ReasonPoolNotFound:         "Apply the DiskPool, or correct its name.",
	berth.ReasonPoolNotReady:         "See kubectl describe diskpools.",
	berth.ReasonUnschedulable:        "Berth's disks are not the cause. Give the pod what the scheduler names, such as CPU or memory on its data's node.",
	berth.ReasonStarting:             "If this lasts, see kubectl describe pod.",
	berth.ReasonClaimDeleted:         "A delete cannot be taken back. Delete the pod too; kubectl berth volumes then shows whether the data can be restored.",
	berth.ReasonStartTimeout:         "Correct the image or whatever else the pod's events name.",
}

func (a *app) explain() *cobra.Command {
	var f format
	var files []string
	cmd := &cobra.Command{
		Use: "explain (TASK | claim/NAME | pod/NAME | -f FILE)", Args: cobra.MaximumNArgs(2), ValidArgsFunction: a.completing(subjects),
		Example: "  kubectl berth explain db\n  kubectl berth explain pod/web-0\n  kubectl berth explain -f db.yaml",
		Short:   "Say why something waits, or whether a manifest would fit now; exit 1 if it waits or would",
		RunE: a.connected(func(ctx context.Context, s *session, args []string) (err error) {
			all := make([]explanation, 1)
			switch {
			case (len(files) == 0) == (len(args) == 0):
				return errors.New("name a task, claim/NAME or pod/NAME, or pass -f")
			case len(files) > 0:
				all, err = s.explainFiles(ctx, files)
			default:
				all[0], err = s.explainNamed(ctx, strings.Join(args, "/"))
			}
			if err != nil {
				return err
			}
			return a.tell(f, all)
		}),
	}
	f.bind(cmd)
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "a manifest with StatefulTasks, StatefulSets or claims to try, changing nothing; - for standard input")
	return cmd
}

func (a *app) tell(f format, all []explanation) error {
	var outcome error
	for i := range all {
		e := &all[i]
		if !e.OK {
			outcome, e.NextStep = errNo, nextSteps[e.Reason]
		}
		if f.structured() {
			continue
		}
		a.printf("%s: %s\n", safe(e.Subject), safe(strings.TrimPrefix(e.Reason+": "+e.Message, ": ")))
		for _, detail := range e.Details {
			a.printf("  %s\n", safe(detail))
		}
		if len(e.Disks) > 0 && (!e.OK || f == "wide") {
			if err := show(a, "", e.Disks, []column[diskVerdict]{
				{"VOLUME", false, func(v diskVerdict) string { return v.Volume }},
				{"NODE", false, func(v diskVerdict) string { return v.Node }},
				{"DISK", false, func(v diskVerdict) string { return v.Disk }},
				{"VERDICT", false, func(v diskVerdict) string { return v.Verdict }},
			}, ""); err != nil {
				return err
			}
		}
		if e.NextStep != "" {
			a.printf("Next: %s\n", e.NextStep)
		}
	}
	if f.structured() {
		return cmp.Or(encode(a, f, all), outcome)
	}
	return outcome
}

func (s *session) explainNamed(ctx context.Context, subject string) (explanation, error) {
	kind, name, found := strings.Cut(subject, "/")
	if !found {
		kind, name = "task", subject
	}
	key := client.ObjectKey{Namespace: s.namespace, Name: name}
	switch kind, _, _ = strings.Cut(strings.ToLower(kind), "."); strings.TrimSuffix(kind, "s") {
	case "task", "stask", "statefultask":
		e, err := fetched(ctx, s, key, s.explainTask)
		if !found && apierrors.IsNotFound(err) {
			err = fmt.Errorf("%w; for a pod or a claim, write pod/%[2]s or claim/%[2]s", err, name)
		}
		return e, err
	case "claim", "pvc", "persistentvolumeclaim":
		return fetched(ctx, s, key, s.explainClaim)
	case "pod", "po":
		return fetched(ctx, s, key, s.explainPod)
	default:
		return explanation{}, fmt.Errorf("cannot explain a %q; write task, claim or pod", kind)
	}
}

func fetched[T any, P interface {
	*T
	client.Object
}](ctx context.Context, s *session, key client.ObjectKey, explain func(context.Context, P) (explanation, error)) (explanation, error) {
	object := P(new(T))
	if err := s.Get(ctx, key, object); err != nil {
		return explanation{}, err
	}
	return explain(ctx, object)
}
