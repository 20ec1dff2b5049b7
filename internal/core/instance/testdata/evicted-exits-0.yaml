metadata:
  creationTimestamp: "2026-12-26T07:29:36Z"
  deletionGracePeriodSeconds: 10
  deletionTimestamp: "2026-12-26T07:29:55Z"
  generation: 2
spec:
  containers: null
  restartPolicy: Never
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:45Z"
    message: 'Eviction API: evicting'
    reason: EvictionByEvictionAPI
    status: "True"
    type: DisruptionTarget
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:46Z"
    observedGeneration: 2
    status: "False"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 2
    reason: PodCompleted
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:46Z"
    observedGeneration: 2
    reason: PodCompleted
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:46Z"
    observedGeneration: 2
    reason: PodCompleted
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 2
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://b1cab22c366bebfd3814208a2dc1eb88b53414474e6087bc554ed1a7111cd585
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
        containerID: containerd://b1cab22c366bebfd3814208a2dc1eb88b53414474e6087bc554ed1a7111cd585
        exitCode: 0
        finishedAt: "2026-12-26T07:29:45Z"
        reason: Completed
        startedAt: "2026-12-26T07:29:39Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 2
  phase: Succeeded
  podIP: 10.244.2.10
  podIPs:
  - ip: 10.244.2.10
  qosClass: BestEffort
  startTime: "2026-12-26T07:29:36Z"
