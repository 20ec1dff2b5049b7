package v1alpha1

// AnnotationProposedNode is on a claim whose selected node Berth wrote, so that the scheduler may preempt
// there. The claim gets no volume until the scheduler has agreed and Berth has removed this.
const AnnotationProposedNode = "scheduling.berth.dev/proposed-node"

// AnnotationAlone holds a claim's own UID if it gets its volume on its selected node with no word from the
// scheduler: its class binds at once, or another tool chose the node.
const AnnotationAlone = "scheduling.berth.dev/alone"
