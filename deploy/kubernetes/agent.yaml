# A sample of what an agent's pod needs. Copy its variables and its volume into your own workload,
# whose program has `import tooltrace.auto`.
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  # Kubernetes would name variables after the service, and they would pass for our settings.
  enableServiceLinks: false
  containers:
    - name: agent
      image: registry.example.com/agent:1.0.0
      env:
        - name: TOOLTRACE_STORE
          value: http://tooltrace:4318
        - name: TOOLTRACE_SERVE_TOKEN
          valueFrom:
            secretKeyRef: {name: tooltrace, key: serve-token}
        # A folder inside the volume, which the program can make private to its user.
        - name: TOOLTRACE_SPOOL
          value: /spool/tooltrace
        - name: TOOLTRACE_SERVICE
          value: shop
      volumeMounts:
        - {name: spool, mountPath: /spool}
  volumes:
    # This outlives a crash of the container, whose successor ships what is left. It has no
    # sizeLimit, since passing that would evict the pod, and tooltrace bounds the spool itself.
    - name: spool
      emptyDir: {}
