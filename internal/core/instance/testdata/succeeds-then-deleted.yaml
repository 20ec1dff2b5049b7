metadata:
  creationTimestamp: "2026-12-26T06:44:53Z"
  deletionGracePeriodSeconds: 0
  deletionTimestamp: "2026-12-26T06:45:02Z"
  generation: 2
spec:
  containers: null
  restartPolicy: Never
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:00Z"
    observedGeneration: 1
    status: "False"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:53Z"
    observedGeneration: 1
    reason: PodCompleted
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:58Z"
    observedGeneration: 1
    reason: PodCompleted
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:58Z"
    observedGeneration: 1
    reason: PodCompleted
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:53Z"
    observedGeneration: 1
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://817961461ff20bdb1e020f678f088a260c88c509cd3ad78d1bf4a178df6ec584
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
        containerID: containerd://817961461ff20bdb1e020f678f088a260c88c509cd3ad78d1bf4a178df6ec584
        exitCode: 0
        finishedAt: "2026-12-26T06:44:58Z"
        reason: Completed
        startedAt: "2026-12-26T06:44:56Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 1
  phase: Succeeded
  podIP: 10.244.2.6
  podIPs:
  - ip: 10.244.2.6
  qosClass: BestEffort
  startTime: "2026-12-26T06:44:53Z"
