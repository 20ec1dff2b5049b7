metadata:
  creationTimestamp: "2026-12-26T06:44:53Z"
  generation: 1
spec:
  containers: null
  restartPolicy: OnFailure
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:45:15Z"
    observedGeneration: 1
    status: "True"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:54Z"
    observedGeneration: 1
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:57Z"
    observedGeneration: 1
    status: "True"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:57Z"
    observedGeneration: 1
    status: "True"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T06:44:54Z"
    observedGeneration: 1
    status: "True"
    type: PodScheduled
  containerStatuses:
  - containerID: containerd://57220fc6d5c5cc416ba50b2f5bc51fd9d165922b42737e0b9174f2fe7a122eef
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://7a3d968c9dd9b4ff8e8358550b699c4c2d5b27807b142b0f0b8230b01f9c1425
        exitCode: 1
        finishedAt: "2026-12-26T06:45:04Z"
        reason: Error
        startedAt: "2026-12-26T06:44:56Z"
    name: c0
    ready: true
    resources: {}
    restartCount: 1
    started: true
    state:
      running:
        startedAt: "2026-12-26T06:45:14Z"
  - containerID: containerd://13037b1508eb6aa1c492dc9d907661d23920807086b0e9516ec46baee1c945e4
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://32b5c6741b71f540ed03674c3e267674becd221561ff1c447f158bd61d803aaa
        exitCode: 1
        finishedAt: "2026-12-26T06:45:04Z"
        reason: Error
        startedAt: "2026-12-26T06:44:57Z"
    name: c1
    ready: true
    resources: {}
    restartCount: 1
    started: true
    state:
      running:
        startedAt: "2026-12-26T06:45:14Z"
  - containerID: containerd://ca441bec39d1cd2ba5354b46619cf3cd6553d7537916b0c729a0c77660b78b28
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://c05917260ea5abfcbdbd763be923b96381328cf9e9f40d3448e6eca26f04c5b2
        exitCode: 0
        finishedAt: "2026-12-26T06:45:04Z"
        reason: Completed
        startedAt: "2026-12-26T06:44:57Z"
    name: c2
    ready: true
    resources: {}
    restartCount: 1
    started: true
    state:
      running:
        startedAt: "2026-12-26T06:45:14Z"
  - containerID: containerd://f8e96d7c13511a94e5230b823ab22a91685ad9ccc92f5920e291e7c46e79d8cc
    image: docker.io/library/busybox:1.37
    imageID: sha256:94f86b7ebc915bcc379719d227634bd0e4aa21baf694510fd1b303bd3fcc366f
    lastState:
      terminated:
        containerID: containerd://a4c1ea4befbe58056b4a32ff29dc23947a36635e9269ab273e05e74baf28befe
        exitCode: 137
        finishedAt: "2026-12-26T06:45:14Z"
        reason: Error
        startedAt: "2026-12-26T06:44:57Z"
    name: c3
    ready: true
    resources: {}
    restartCount: 1
    started: true
    state:
      running:
        startedAt: "2026-12-26T06:45:14Z"
  hostIP: 10.200.0.12
  hostIPs:
  - ip: 10.200.0.12
  observedGeneration: 1
  phase: Running
  podIP: 10.244.2.17
  podIPs:
  - ip: 10.244.2.17
  qosClass: BestEffort
  startTime: "2026-12-26T06:44:54Z"
