# Five etcd members, any of which can be retired: the hook takes each out of the cluster before it stops.
# The image needs etcd, etcdctl and a shell.
apiVersion: berth.dev/v1alpha1
kind: StatefulTask
metadata: {name: etcd}
spec:
  replicas: 5
  volumes:
    - {name: data, pool: local, size: 150Mi, mountPath: /data}
  retention: {whenScaled: Trash}
  hooks:
    beforeRetire:
      name: remove-member
      image: registry.example.com/etcd-with-shell:3.6
      command:
        - sh
        - -ec
        - |
          ctl="etcdctl --endpoints=$(for host in $BERTH_REMAINING; do echo http://$host.etcd:2379; done | xargs | tr ' ' ,)"
          members=$($ctl member list)
          id=$(echo "$members" | grep "//$BERTH_HOSTNAME.etcd:" | cut -d, -f1)
          [ -z "$id" ] || $ctl member remove $id
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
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
              self=etcd-$BERTH_INDEX
              all=$(for i in 0 1 2 3 4; do echo etcd-$i=http://etcd-$i.etcd:2380; done | xargs | tr ' ' ,)
              exec etcd --name=$self --data-dir=/data/etcd --initial-cluster=$all \
                --listen-peer-urls=http://0.0.0.0:2380 --initial-advertise-peer-urls=http://$self.etcd:2380 \
                --listen-client-urls=http://0.0.0.0:2379 --advertise-client-urls=http://$self.etcd:2379
          ports: [{name: client, containerPort: 2379}, {name: peer, containerPort: 2380}]
          readinessProbe: {httpGet: {path: /readyz, port: client}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 5}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
