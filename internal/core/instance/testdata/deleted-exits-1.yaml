metadata:
  creationTimestamp: "2026-12-26T06:44:53Z"
  deletionGracePeriodSeconds: 10
  deletionTimestamp: "2026-12-26T06:45:12Z"
  generation: 2
spec:
  containers: null
  restartPolicy: OnFailure
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:03Z"
    observedGeneration: 2
    status: "False"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:54Z"
    observedGeneration: 2
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:03Z"
    observedGeneration: 2
    reason: PodFailed
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:03Z"
    observedGeneration: 2
    reason: PodFailed
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:54Z"
    observedGeneration: 2
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://5537e9b1dd71c85155491b19273d4c7b5cec1f9d62d3b1126f4fe2bbcc0be161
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
        containerID: containerd://5537e9b1dd71c85155491b19273d4c7b5cec1f9d62d3b1126f4fe2bbcc0be161
        exitCode: 1
        finishedAt: "2026-12-26T06:45:02Z"
        reason: Error
        startedAt: "2026-12-26T06:44:56Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 2
  phase: Failed
  podIP: 10.244.2.9
  podIPs:
  - ip: 10.244.2.9
  qosClass: BestEffort
  startTime: "2026-12-26T06:44:54Z"
