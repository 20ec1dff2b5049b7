metadata:
  creationTimestamp: "2026-12-26T07:29:36Z"
  deletionGracePeriodSeconds: 0
  deletionTimestamp: "2026-12-26T07:29:46Z"
  generation: 2
spec:
  containers: null
  restartPolicy: Never
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:46Z"
    observedGeneration: 2
    status: "False"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 2
    reason: PodCompleted
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:46Z"
    observedGeneration: 2
    reason: PodCompleted
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:46Z"
    observedGeneration: 2
    reason: PodCompleted
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 2
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://6a48d7f54c94f135f17f67f6825bf341b1518fda8b26b1069e0f097b226da701
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState: {}
    name: c0
    ready: false
    resources: {}
    restartCount: 0
    started: false
    state:
      terminated:
        containerID: containerd://6a48d7f54c94f135f17f67f6825bf341b1518fda8b26b1069e0f097b226da701
        exitCode: 0
        finishedAt: "2026-12-26T07:29:45Z"
        reason: Completed
        startedAt: "2026-12-26T07:29:38Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 2
  phase: Succeeded
  podIP: 10.244.2.8
  podIPs:
  - ip: 10.244.2.8
  qosClass: BestEffort
  startTime: "2026-12-26T07:29:36Z"
