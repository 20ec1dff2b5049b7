metadata:
  creationTimestamp: "2026-12-26T07:29:36Z"
  deletionGracePeriodSeconds: 0
  deletionTimestamp: "2026-12-26T07:29:46Z"
  generation: 2
spec:
  containers: null
  restartPolicy: OnFailure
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
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:46Z"
    observedGeneration: 2
    reason: PodFailed
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:46Z"
    observedGeneration: 2
    reason: PodFailed
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 2
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://8bdfbb6abc58e8bb8f82789f07ac16af91a82190f71dcfe6f3726b8bd6c4c30f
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
        containerID: containerd://8bdfbb6abc58e8bb8f82789f07ac16af91a82190f71dcfe6f3726b8bd6c4c30f
        exitCode: 1
        finishedAt: "2026-12-26T07:29:45Z"
        reason: Error
        startedAt: "2026-12-26T07:29:39Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 2
  phase: Failed
  podIP: 10.244.2.11
  podIPs:
  - ip: 10.244.2.11
  qosClass: BestEffort
  startTime: "2026-12-26T07:29:36Z"
