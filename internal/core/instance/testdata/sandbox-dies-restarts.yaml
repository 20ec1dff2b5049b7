metadata:
  creationTimestamp: "2026-12-26T07:29:36Z"
  generation: 1
spec:
  containers: null
  restartPolicy: OnFailure
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:57Z"
    observedGeneration: 1
    status: "True"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 1
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:41Z"
    observedGeneration: 1
    status: "True"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:41Z"
    observedGeneration: 1
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 1
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://151752dfb49060500a1e388de6f81d229759ce3078a37b52b0bb7df57ea38c47
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://e445bf5eeb2210d52ea00473d8fd03bec915215e330dfe936729ebe62f32bdf5
        exitCode: 1
        finishedAt: "2026-12-26T07:29:46Z"
        reason: Error
        startedAt: "2026-12-26T07:29:39Z"
    name: c0
    ready: true
    resources: {}
    restartCount: 1
    started: true
    state:
      running:
        startedAt: "2026-12-26T07:29:56Z"
  - containerID: containerd://e5479e3a269f3e69e75e717baea5a11a294a553b0f56946631d8452a1ec1f9ae
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://046aeeea21bb89a0f39297c3bf62036cac07b62432c7bbe52e9c4f7e719e3fe3
        exitCode: 1
        finishedAt: "2026-12-26T07:29:46Z"
        reason: Error
        startedAt: "2026-12-26T07:29:39Z"
    name: c1
    ready: true
    resources: {}
    restartCount: 1
    started: true
    state:
      running:
        startedAt: "2026-12-26T07:29:56Z"
  - containerID: containerd://2316c1a70364d1987cbf7733c7e11c14586592d453f36d2709dfccca67868c02
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://d3b17b48786d422ed8036a1eac9eaae3abf58244f2de7537162503d7ec8651c5
        exitCode: 0
        finishedAt: "2026-12-26T07:29:46Z"
        reason: Completed
        startedAt: "2026-12-26T07:29:40Z"
    name: c2
    ready: true
    resources: {}
    restartCount: 1
    started: true
    state:
      running:
        startedAt: "2026-12-26T07:29:57Z"
  - containerID: containerd://252ee6170704043c6286a6f079ab8d463a277bbd36a98ec03b6ec7614f5f79fb
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://01617b2c37f3609d84a2d3842f4922a2da233c475acb031da55ae9d9fdb5edb3
        exitCode: 137
        finishedAt: "2026-12-26T07:29:56Z"
        reason: Error
        startedAt: "2026-12-26T07:29:40Z"
    name: c3
    ready: true
    resources: {}
    restartCount: 1
    started: true
    state:
      running:
        startedAt: "2026-12-26T07:29:57Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 1
  phase: Running
  podIP: 10.244.2.17
  podIPs:
  - ip: 10.244.2.17
  qosClass: BestEffort
  startTime: "2026-12-26T07:29:36Z"
