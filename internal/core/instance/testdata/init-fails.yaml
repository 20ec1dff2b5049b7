metadata:
  creationTimestamp: "2026-12-26T07:29:36Z"
  generation: 1
spec:
  containers: null
  restartPolicy: Never
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:40Z"
    observedGeneration: 1
    status: "False"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    message: 'containers with incomplete status: [c0]'
    observedGeneration: 1
    reason: ContainersNotInitialized
    status: "False"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 1
    reason: PodFailed
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 1
    reason: PodFailed
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 1
    status: "True"
    type: PodScheduled
  containerStatuses:
  - image: busybox:1.37
    imageID: ""
    lastState: {}
    name: c1
    ready: false
    restartCount: 0
    started: false
    state:
      waiting:
        reason: PodInitializing
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  initContainerStatuses:
  - containerID: containerd://1ce4af34083266d1c844b5812aa2562d561f72861784d8467ce70b2fa34cd731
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
        containerID: containerd://1ce4af34083266d1c844b5812aa2562d561f72861784d8467ce70b2fa34cd731
        exitCode: 2
        finishedAt: "2026-12-26T07:29:38Z"
        message: |
          no schema
        reason: Error
        startedAt: "2026-12-26T07:29:38Z"
  observedGeneration: 1
  phase: Failed
  podIP: 10.244.2.4
  podIPs:
  - ip: 10.244.2.4
  qosClass: BestEffort
  startTime: "2026-12-26T07:29:36Z"
