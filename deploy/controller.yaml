# The controller, in shadow mode. To go live, use the account `controller` and add --apply and --canary.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: logs, namespace: gapwatch}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: gapwatch}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: gapwatch-controller}}
  template:
    metadata:
      labels: {app: gapwatch-controller}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      serviceAccountName: shadow
      terminationGracePeriodSeconds: 120  # to restore every HPA
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: controller
          image: gapwatch
          args:
            - autoscale
            - run
            - --in-cluster
            - --cluster=/etc/gapwatch/cluster.toml
            - --settings=/etc/gapwatch/settings.toml
            - --prometheus=http://prometheus-operated.monitoring.svc:9090
            - --out=/var/log/gapwatch
          env: [{name: HOME, value: /tmp}]
          resources: {requests: {cpu: 500m, memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/gapwatch}
            - {name: logs, mountPath: /var/log/gapwatch}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: config}}
        - {name: logs, persistentVolumeClaim: {claimName: logs}}
        - {name: tmp, emptyDir: {}}
