metadata:
  creationTimestamp: "2026-12-26T07:29:36Z"
  generation: 1
spec:
  containers: null
  restartPolicy: Never
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:46Z"
    observedGeneration: 1
    status: "False"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 1
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:48Z"
    observedGeneration: 1
    reason: PodFailed
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:48Z"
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
  - containerID: containerd://25894d1a5d145fe2a99c4bfa72e0b43a3cc8dc9385099a375e71d9453d562a9a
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
        containerID: containerd://25894d1a5d145fe2a99c4bfa72e0b43a3cc8dc9385099a375e71d9453d562a9a
        exitCode: 1
        finishedAt: "2026-12-26T07:29:48Z"
        reason: Error
        startedAt: "2026-12-26T07:29:39Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 1
  phase: Failed
  podIP: 10.244.2.12
  podIPs:
  - ip: 10.244.2.12
  qosClass: BestEffort
  startTime: "2026-12-26T07:29:36Z"
