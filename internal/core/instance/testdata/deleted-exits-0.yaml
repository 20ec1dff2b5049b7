metadata:
  creationTimestamp: "2026-12-26T06:44:53Z"
  deletionGracePeriodSeconds: 10
  deletionTimestamp: "2026-12-26T06:45:12Z"
  generation: 2
spec:
  containers: null
  restartPolicy: Never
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
    reason: PodCompleted
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:03Z"
    observedGeneration: 2
    reason: PodCompleted
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:03Z"
    observedGeneration: 2
    reason: PodCompleted
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:54Z"
    observedGeneration: 2
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://aa5b1cbce3e790464c8ed9541e7c6d3de4e7f701529c5feaede6658c0150e799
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
        containerID: containerd://aa5b1cbce3e790464c8ed9541e7c6d3de4e7f701529c5feaede6658c0150e799
        exitCode: 0
        finishedAt: "2026-12-26T06:45:02Z"
        reason: Completed
        startedAt: "2026-12-26T06:44:56Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 2
  phase: Succeeded
  podIP: 10.244.2.10
  podIPs:
  - ip: 10.244.2.10
  qosClass: BestEffort
  startTime: "2026-12-26T06:44:54Z"
