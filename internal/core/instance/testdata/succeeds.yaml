metadata:
  creationTimestamp: "2026-12-26T06:44:53Z"
  generation: 1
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
  - containerID: containerd://5164591a91efe08abf9940c139bc768f5c89591aa005668079c5bf387bae9e13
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
        containerID: containerd://5164591a91efe08abf9940c139bc768f5c89591aa005668079c5bf387bae9e13
        exitCode: 0
        finishedAt: "2026-12-26T06:44:57Z"
        reason: Completed
        startedAt: "2026-12-26T06:44:55Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 1
  phase: Succeeded
  podIP: 10.244.2.4
  podIPs:
  - ip: 10.244.2.4
  qosClass: BestEffort
  startTime: "2026-12-26T06:44:53Z"
