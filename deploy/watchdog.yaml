# Two, on different nodes, so that one outlives the controller's node. They need not agree on a leader.
apiVersion: apps/v1
kind: Deployment
metadata: {name: watchdog, namespace: gapwatch}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxUnavailable: 1}}
  selector: {matchLabels: {app: gapwatch-watchdog}}
  template:
    metadata:
      labels: {app: gapwatch-watchdog}
    spec:
      serviceAccountName: watchdog
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: gapwatch-watchdog}}}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: watchdog
          image: gapwatch
          args: [autoscale, watchdog, --in-cluster]
          resources: {requests: {cpu: 20m, memory: 128Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
