metadata:
  creationTimestamp: "2026-12-26T07:29:36Z"
  generation: 1
spec:
  containers: null
  restartPolicy: OnFailure
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:40Z"
    observedGeneration: 1
    status: "True"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 1
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:45Z"
    message: 'containers with unready status: [c0]'
    observedGeneration: 1
    reason: ContainersNotReady
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:45Z"
    message: 'containers with unready status: [c0]'
    observedGeneration: 1
    reason: ContainersNotReady
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T07:29:36Z"
    observedGeneration: 1
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://42ad7807891bff93278b1bdda505521d4aead20a3383109f3d87350367ea06b7
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://41928c5f8b0c82ce0ab3717929305c6c643d72b3e292ef170bcbc2009c37706f
        exitCode: 1
        finishedAt: "2026-12-26T07:29:41Z"
        message: |
          crashed
        reason: Error
        startedAt: "2026-12-26T07:29:39Z"
    name: c0
    ready: false
    resources: {}
    restartCount: 1
    started: false
    state:
      terminated:
        containerID: containerd://42ad7807891bff93278b1bdda505521d4aead20a3383109f3d87350367ea06b7
        exitCode: 1
        finishedAt: "2026-12-26T07:29:44Z"
        message: |
          crashed
        reason: Error
        startedAt: "2026-12-26T07:29:42Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 1
  phase: Running
  podIP: 10.244.2.9
  podIPs:
  - ip: 10.244.2.9
  qosClass: BestEffort
  startTime: "2026-12-26T07:29:36Z"
