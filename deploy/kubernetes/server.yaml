# One server, with the board and the watcher. Push the image to your registry, name it below, and:
#
#   kubectl create secret generic tooltrace \
#     --from-literal=serve-token="$(openssl rand -hex 32)" \
#     --from-literal=read-token="$(openssl rand -hex 32)" \
#     --from-literal=board-password="$(openssl rand -hex 12)"
#   kubectl apply -f server.yaml
#
# Add the keys `notify` and `heartbeat` to that secret for the watcher. For a tooltrace.toml:
#
#   kubectl create configmap tooltrace --from-file=tooltrace.toml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tooltrace
spec:
  # Use a block volume. The store depends on file locks, which network file systems often break.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tooltrace
spec:
  # A store has one server. While it restarts, programs keep their calls in their spools.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: tooltrace
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tooltrace
    spec:
      automountServiceAccountToken: false
      # Kubernetes would name variables after the service, and they would pass for our settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would open the store's private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tooltrace
          image: registry.example.com/tooltrace:0.2.0
          args: [serve, --host, 0.0.0.0, --board-port, "8501", --watch]
          env:
            - name: TOOLTRACE_SERVE_TOKEN
              valueFrom:
                secretKeyRef: {name: tooltrace, key: serve-token}
            - name: TOOLTRACE_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: tooltrace, key: read-token}
            - name: TOOLTRACE_BOARD_PASSWORD
              valueFrom:
                secretKeyRef: {name: tooltrace, key: board-password}
            - name: TOOLTRACE_NOTIFY
              valueFrom:
                secretKeyRef: {name: tooltrace, key: notify, optional: true}
            - name: TOOLTRACE_HEARTBEAT
              valueFrom:
                secretKeyRef: {name: tooltrace, key: heartbeat, optional: true}
          ports:
            - {name: http, containerPort: 4318}
            - {name: grpc, containerPort: 4317}
            - {name: board, containerPort: 8501}
          # The server first loads what is left in its journal, which this allows 10 minutes.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/tooltrace, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: tooltrace}
        - name: config
          configMap: {name: tooltrace, optional: true}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: tooltrace
spec:
  selector:
    app.kubernetes.io/name: tooltrace
  ports:
    - {name: http, port: 4318, targetPort: http}
    - {name: grpc, port: 4317, targetPort: grpc}
    - {name: board, port: 8501, targetPort: board}
