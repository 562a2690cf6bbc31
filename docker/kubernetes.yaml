# First: kubectl create secret generic nearvote --from-file=api-keys
# The kubelet's gRPC probes cannot use TLS. With --tls-cert, probe with `exec: {command: [nearvote, health]}`.
apiVersion: v1
kind: Service
metadata:
  name: nearvote
spec:
  selector: {app: nearvote}
  ports: [{name: grpc, port: 50051, appProtocol: grpc}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nearvote
spec:
  serviceName: nearvote
  replicas: 1 # One process owns the data.
  selector:
    matchLabels: {app: nearvote}
  template:
    metadata:
      labels: {app: nearvote}
    spec:
      enableServiceLinks: false # They would set NEARVOTE_PORT to a URL.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: nearvote
          image: nearvote:cuda # Build it, and push it to your own registry.
          env:
            - {name: NEARVOTE_API_KEYS, value: /secrets/api-keys}
            - {name: NEARVOTE_THREADS, value: "4"}
          ports: [{name: grpc, containerPort: 50051}]
          resources:
            requests: {cpu: "4"}
            limits: {memory: 32Gi, nvidia.com/gpu: "1"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          startupProbe: {grpc: {port: 50051}, periodSeconds: 5, failureThreshold: 120}
          readinessProbe: {grpc: {port: 50051}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {grpc: {port: 50051}, periodSeconds: 15, timeoutSeconds: 10, failureThreshold: 4}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - {name: secrets, secret: {secretName: nearvote}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 100Gi}}
