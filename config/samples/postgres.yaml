# PostgreSQL as a non-root user, with its data on a Mount disk and its WAL on a Path disk.
# First: kubectl create secret generic postgres --from-literal=password=...
apiVersion: berth.dev/v1alpha1
kind: StatefulTask
metadata: {name: postgres}
spec:
  volumes:
    - {name: data, pool: local, size: 200Mi, types: [Mount], mountPath: /pg/data}
    - {name: wal, pool: local, size: 100Mi, types: [Path], mountPath: /pg/wal, separateFrom: [data]}
  template:
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 999, runAsGroup: 999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: postgres
          image: postgres:15
          command:
            - sh
            - -ec
            - |
              if [ ! -e $PGDATA/PG_VERSION ]; then
                initdb --waldir=/pg/wal/log --pwfile=/secret/password --auth-local=trust --auth-host=scram-sha-256 --username=postgres
                echo 'host all all all scram-sha-256' >>$PGDATA/pg_hba.conf
              fi
              exec postgres -c listen_addresses='*' -c unix_socket_directories=/tmp -c max_wal_size=$((BERTH_VOLUME_WAL_BYTES / 2097152))MB
          env:
            - {name: PGDATA, value: /pg/data/cluster}
            - {name: PGHOST, value: /tmp}
            - {name: PGUSER, value: postgres}
          ports: [{name: sql, containerPort: 5432}]
          readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 2, timeoutSeconds: 5}
          lifecycle: {preStop: {exec: {command: [pg_ctl, stop, --mode=fast]}}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: secret, mountPath: /secret}]
      volumes: [{name: secret, secret: {secretName: postgres}}]
