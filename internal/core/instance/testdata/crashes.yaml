metadata:
  creationTimestamp: "2026-12-26T06:44:53Z"
  generation: 1
spec:
  containers: null
  restartPolicy: OnFailure
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:56Z"
    observedGeneration: 1
    status: "True"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:54Z"
    observedGeneration: 1
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:01Z"
    message: 'containers with unready status: [c0]'
    observedGeneration: 1
    reason: ContainersNotReady
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:01Z"
    message: 'containers with unready status: [c0]'
    observedGeneration: 1
    reason: ContainersNotReady
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:54Z"
    observedGeneration: 1
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://958b171c81868adbb0122104486897f2db02b560875658d3f2d0d586d644f4a4
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://47b8943e980c3c58771131bf23e2546a71c0264c2666c5cc19854febf1fb9889
        exitCode: 1
        finishedAt: "2026-12-26T06:44:58Z"
        message: |
          crashed
        reason: Error
        startedAt: "2026-12-26T06:44:56Z"
    name: c0
    ready: false
    resources: {}
    restartCount: 1
    started: false
    state:
      terminated:
        containerID: containerd://958b171c81868adbb0122104486897f2db02b560875658d3f2d0d586d644f4a4
        exitCode: 1
        finishedAt: "2026-12-26T06:45:01Z"
        message: |
          crashed
        reason: Error
        startedAt: "2026-12-26T06:44:59Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 1
  phase: Running
  podIP: 10.244.2.8
  podIPs:
  - ip: 10.244.2.8
  qosClass: BestEffort
  startTime: "2026-12-26T06:44:54Z"
