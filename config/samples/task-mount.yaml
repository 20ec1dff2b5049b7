apiVersion: berth.dev/v1alpha1
kind: StatefulTask
metadata: {name: on-mount}
spec:
  volumes:
    - {name: data, pool: local, size: 100Mi, types: [Mount], mountPath: /data}
  # Deleting the task erases its volume. The default is Retain.
  retention: {whenDeleted: Delete}
  template:
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: writer
          image: busybox:1.37
          command: [sh, -c, 'echo "$(date +%T) started with $BERTH_VOLUME_DATA_BYTES bytes" >>/data/log; exec sleep 1000000']
