metadata:
  creationTimestamp: "2026-12-26T06:44:53Z"
  generation: 1
spec:
  containers: null
  restartPolicy: Never
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:02Z"
    observedGeneration: 1
    status: "False"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:53Z"
    observedGeneration: 1
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:01Z"
    observedGeneration: 1
    reason: PodFailed
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:01Z"
    observedGeneration: 1
    reason: PodFailed
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:53Z"
    observedGeneration: 1
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://14e9d9db8462f0f420a31daeb1ad939c4c84acd9653c64b9b0e9116ecd15c460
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
        containerID: containerd://14e9d9db8462f0f420a31daeb1ad939c4c84acd9653c64b9b0e9116ecd15c460
        exitCode: 0
        finishedAt: "2026-12-26T06:45:01Z"
        reason: Completed
        startedAt: "2026-12-26T06:44:56Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  message: Pod was active on the node longer than the specified deadline
  observedGeneration: 1
  phase: Failed
  podIP: 10.244.2.3
  podIPs:
  - ip: 10.244.2.3
  qosClass: BestEffort
  reason: DeadlineExceeded
  startTime: "2026-12-26T06:44:53Z"
