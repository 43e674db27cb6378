# A stream from Kafka on one machine, scraped by the Prometheus Operator. See docs/deploy.md.
# Set the image and the sources, then: kubectl apply -f config/deploy/stream.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: detmon-stream
data:
  monitor.yaml: |
    version: 1
    name: essays
    scores:
      kafka:
        brokers: kafka:9093
        topic: scores
        settings: &login
          security.protocol: SASL_SSL
          sasl.mechanism: SCRAM-SHA-512
          sasl.username: detmon
          sasl.password: {env: KAFKA_PASSWORD}    # a key of the Secret `detmon`
    labels:
      kafka: {brokers: "kafka:9093", topic: labels, settings: *login}
    detectors:
      "*": {above: 0.5}
    output: /data/out
    state: /data/state
    publish:
      listen: 0.0.0.0:9464    # probes and scrapes come from outside the pod
      expected_every: 5m    # a stream that stops is paged for within minutes
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: detmon-stream
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: detmon-stream
spec:
  # The state has one writer, so the old pod goes before the new one comes.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: detmon, app.kubernetes.io/component: stream}
  template:
    metadata:
      labels: {app.kubernetes.io/name: detmon, app.kubernetes.io/component: stream}
    spec:
      terminationGracePeriodSeconds: 120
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
          args: [stream, /etc/detmon/monitor.yaml, --json-logs]
          envFrom:
            - secretRef: {name: detmon, optional: true}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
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
        - {name: config, configMap: {name: detmon-stream}}
        - {name: data, persistentVolumeClaim: {claimName: detmon-stream}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: detmon-stream
  labels: {app.kubernetes.io/name: detmon, app.kubernetes.io/component: stream}
spec:
  selector: {app.kubernetes.io/name: detmon, app.kubernetes.io/component: stream}
  publishNotReadyAddresses: true    # its metrics say why it isn't ready
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: detmon-stream
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: detmon, app.kubernetes.io/component: stream}
  endpoints:
    - port: metrics
      path: /metrics
      interval: 30s
      honorLabels: true    # a rule's own labels, such as `service`, route its alerts
