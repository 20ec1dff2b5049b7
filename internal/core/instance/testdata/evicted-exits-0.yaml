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
    lastTransitionTime: "2026-12-26T06:45:02Z"
    message: 'Eviction API: evicting'
    reason: EvictionByEvictionAPI
    status: "True"
    type: DisruptionTarget
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:02Z"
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
    lastTransitionTime: "2026-12-26T06:45:02Z"
    observedGeneration: 2
    reason: PodCompleted
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:02Z"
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
  - containerID: containerd://fd9a4f3102aa808529e333e27395d0058d4f3385697a5212e769fbd515081e8e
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
        containerID: containerd://fd9a4f3102aa808529e333e27395d0058d4f3385697a5212e769fbd515081e8e
        exitCode: 0
        finishedAt: "2026-12-26T06:45:02Z"
        reason: Completed
        startedAt: "2026-12-26T06:44:57Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 2
  phase: Succeeded
  podIP: 10.244.2.12
  podIPs:
  - ip: 10.244.2.12
  qosClass: BestEffort
  startTime: "2026-12-26T06:44:54Z"
