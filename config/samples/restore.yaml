# Restores the latest backup that backup.yaml has made into a new claim. It needs the same Secret.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: restored}
spec:
  storageClassName: local
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 200Mi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: restore}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: restic
          image: restic/restic:0.14.0
          command: [restic, restore, latest, --no-cache, --host=db, --target=/]
          envFrom: [{secretRef: {name: restic}}]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: restored}}]
