metadata:
  creationTimestamp: "2026-12-26T07:29:36Z"
  generation: 1
spec:
  containers: null
  restartPolicy: OnFailure
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:31:22Z"
    observedGeneration: 1
    status: "True"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 1
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:31:22Z"
    observedGeneration: 1
    status: "True"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:31:22Z"
    observedGeneration: 1
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 1
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://ab5ba36fbefbfbf7fd2bc935c3c95d131ec339edf1d04abfb29707667d989fa0
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://b65f63a6cee6dd109d765ae73fe0664c4eb2495b6483ee426f3596576876c8df
        exitCode: 255
        finishedAt: "2026-12-26T07:29:58Z"
        reason: Unknown
        startedAt: "2026-12-26T07:29:39Z"
    name: c0
    ready: true
    resources: {}
    restartCount: 1
    started: true
    state:
      running:
        startedAt: "2026-12-26T07:31:21Z"
  - containerID: containerd://5de02ef309a8ea6a3ff78fb19f845c3545b89961e7c8624ca9078f170f226632
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://bdc322a79d86fd7f9407e6eb0ae0a3c763d0091513d8a6176d77c2bd80aac7e7
        exitCode: 255
        finishedAt: "2026-12-26T07:29:58Z"
        reason: Unknown
        startedAt: "2026-12-26T07:29:39Z"
    name: c1
    ready: true
    resources: {}
    restartCount: 1
    started: true
    state:
      running:
        startedAt: "2026-12-26T07:31:22Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 1
  phase: Running
  podIP: 10.244.2.4
  podIPs:
  - ip: 10.244.2.4
  qosClass: BestEffort
  startTime: "2026-12-26T07:29:36Z"
