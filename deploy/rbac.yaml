# Three accounts, each with only what it uses. Nothing here may create or delete, or read a pod or a secret.
# With --namespace, replace each ClusterRoleBinding by a RoleBinding in each of those namespaces.
apiVersion: v1
kind: Namespace
metadata:
  name: gapwatch
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: autoscaler, namespace: gapwatch}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: shadow, namespace: gapwatch}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: gapwatch}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: watchdog, namespace: gapwatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gapwatch-read-hpas}
rules:
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gapwatch-read-hpas}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gapwatch-read-hpas}
subjects:
  - {kind: ServiceAccount, name: shadow, namespace: gapwatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gapwatch-write-hpas}
rules:
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gapwatch-write-hpas}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gapwatch-write-hpas}
subjects:
  - {kind: ServiceAccount, name: controller, namespace: gapwatch}
  - {kind: ServiceAccount, name: watchdog, namespace: gapwatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: controller, namespace: gapwatch}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [autoscaler], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [autoscaler-ballast], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: controller, namespace: gapwatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: controller}
subjects:
  - {kind: ServiceAccount, name: controller, namespace: gapwatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: watchdog, namespace: gapwatch}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [autoscaler], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [autoscaler-ballast], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: watchdog, namespace: gapwatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: watchdog}
subjects:
  - {kind: ServiceAccount, name: watchdog, namespace: gapwatch}
