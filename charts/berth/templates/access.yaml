{{- range list "manager" "agent" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" (dict "root" $ "component" .) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-{{ . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-{{ . }}}
subjects: [{kind: ServiceAccount, name: berth-{{ . }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-manager, namespace: {{ .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-manager}
subjects: [{kind: ServiceAccount, name: berth-manager, namespace: {{ .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - apiGroups: [berth.dev]
    resources: [statefultasks, statefultasks/status, statefultasks/scale]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true", rbac.authorization.k8s.io/aggregate-to-admin: "true"}
rules:
  - apiGroups: [berth.dev]
    resources: [statefultasks]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [berth.dev]
    resources: [statefultasks/scale]
    verbs: [update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-metrics-reader}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: berth-agent}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.dev], apiVersions: ["*"], operations: [UPDATE], resources: [diskledgers/status]}
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:berth-agent'
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: an agent may report only on its own node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: berth-agent}
spec: {policyName: berth-agent, validationActions: [Deny]}
