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
    lastTransitionTime: "2026-12-26T06:44:54Z"
    observedGeneration: 1
    reason: PodCompleted
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:05Z"
    observedGeneration: 1
    reason: PodCompleted
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:05Z"
    observedGeneration: 1
    reason: PodCompleted
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:54Z"
    observedGeneration: 1
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://a658c0fd45e7fc852a79ce95ab40d6a3c6a7701ba8a94a5a5ad2f6834d1a7374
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
        containerID: containerd://a658c0fd45e7fc852a79ce95ab40d6a3c6a7701ba8a94a5a5ad2f6834d1a7374
        exitCode: 0
        finishedAt: "2026-12-26T06:45:05Z"
        reason: Completed
        startedAt: "2026-12-26T06:44:57Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 1
  phase: Succeeded
  podIP: 10.244.2.16
  podIPs:
  - ip: 10.244.2.16
  qosClass: BestEffort
  startTime: "2026-12-26T06:44:54Z"
