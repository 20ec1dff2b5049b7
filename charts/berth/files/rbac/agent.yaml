---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-agent
rules:
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - berth.dev
  resources:
  - diskledgers
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - diskledgers/status
  verbs:
  - patch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-agent
  namespace: berth-system
rules:
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - berth-manager
  resources:
  - leases
  verbs:
  - get
