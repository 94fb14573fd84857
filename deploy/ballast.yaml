# For --ballast. No two of these pods share a node, so N replicas make the node autoscaler keep N nodes.
# They request next to nothing, which leaves those nodes free for real pods.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: gapwatch-ballast}
value: -5  # Cluster Autoscaler adds no nodes for pods below -10
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: autoscaler-ballast, namespace: gapwatch}
spec:
  replicas: 0
  selector: {matchLabels: {app: gapwatch-ballast}}
  template:
    metadata:
      labels: {app: gapwatch-ballast}
    spec:
      # Add the nodeSelector and tolerations of the pool that the cluster file describes.
      priorityClassName: gapwatch-ballast
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: gapwatch-ballast}}}
      securityContext: {runAsNonRoot: true, runAsUser: 65535, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: pause
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: 1m, memory: 4Mi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
