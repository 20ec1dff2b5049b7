metadata:
  creationTimestamp: "2026-12-26T07:29:36Z"
  generation: 1
spec:
  containers: null
  restartPolicy: Never
status:
  message: 'Pod was rejected: Node didn''t have enough resource: cpu, requested: 1000000,
    used: 10, capacity: 2000'
  observedGeneration: 1
  phase: Failed
  qosClass: Burstable
  reason: OutOfcpu
  startTime: "2026-12-26T07:29:36Z"
