# Three etcd members, one to a node, that find each other by DNS. A member on a fresh volume takes
# its predecessor's place. The image needs etcd, etcdctl and a shell.
apiVersion: berth.dev/v1alpha1
kind: StatefulTask
metadata: {name: etcd}
spec:
  replicas: 3
  volumes:
    - {name: data, pool: local, size: 250Mi, mountPath: /data}
  spread:
    - {topologyKey: kubernetes.io/hostname, max: 1}
  # etcd distrusts a member that joined less than five seconds ago.
  minReadySeconds: 5
  template:
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: etcd
          image: registry.example.com/etcd-with-shell:3.6
          command:
            - sh
            - -ec
            - |
              url() { echo "http://etcd-$1.etcd.$NAMESPACE.svc.cluster.local:$2"; }
              self=etcd-$BERTH_INDEX peer=$(url $BERTH_INDEX 2380) state=new
              if [ $BERTH_INCARNATION -gt 0 ] && [ ! -d /data/etcd/member ]; then
                state=existing
                ctl="etcdctl --endpoints=$(url $(((BERTH_INDEX + 1) % 3)) 2379),$(url $(((BERTH_INDEX + 2) % 3)) 2379)"
                old=$($ctl member list | grep "$peer" | cut -d, -f1)
                [ -z "$old" ] || $ctl member remove $old
                until $ctl member add $self --peer-urls=$peer; do sleep 1; done
              fi
              exec etcd --name=$self --data-dir=/data/etcd --initial-cluster-state=$state \
                --initial-cluster=etcd-0=$(url 0 2380),etcd-1=$(url 1 2380),etcd-2=$(url 2 2380) \
                --listen-peer-urls=http://0.0.0.0:2380 --initial-advertise-peer-urls=$peer \
                --listen-client-urls=http://0.0.0.0:2379 --advertise-client-urls=$(url $BERTH_INDEX 2379)
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports: [{name: client, containerPort: 2379}, {name: peer, containerPort: 2380}]
          readinessProbe: {httpGet: {path: /readyz, port: client}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 5}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
