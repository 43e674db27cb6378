# An incremental run every hour, pushed to a Pushgateway. See docs/deploy.md.
# Set the image, the sources and the gateway, then: kubectl apply -f config/deploy/batch.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: detmon-batch
data:
  monitor.yaml: |
    version: 1
    name: essays
    scores: {path: /data/scores}
    labels: {path: /data/labels}
    detectors:
      "*": {above: 0.5}
    output: /data/out
    state: /data/state
    publish:
      pushgateway: http://pushgateway:9091
      expected_every: 1h    # as the schedule below
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: detmon-batch
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: detmon-batch
spec:
  schedule: "5 * * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid    # the state has one writer
  startingDeadlineSeconds: 1800
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 10800
      podFailurePolicy:
        rules:
          # Bad config or input: another try would meet the same.
          - action: FailJob
            onExitCodes: {containerName: detmon, operator: In, values: [2]}
      template:
        metadata:
          labels: {app.kubernetes.io/name: detmon, app.kubernetes.io/component: batch}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: detmon
              image: registry.example/detmon:0.1.0
              args: [run, /etc/detmon/monitor.yaml]
              envFrom:
                - secretRef: {name: detmon, optional: true}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: config, mountPath: /etc/detmon, readOnly: true}
                - {name: data, mountPath: /data}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - {name: config, configMap: {name: detmon-batch}}
            - {name: data, persistentVolumeClaim: {claimName: detmon-batch}}
            - {name: scratch, emptyDir: {}}
