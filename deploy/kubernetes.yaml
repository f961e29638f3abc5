# Needs the image from the Dockerfile, and a Secret named "tenure" with the keys "uri" and "token".
apiVersion: v1
kind: ConfigMap
metadata:
  name: tenure
data:
  crontab: |
    # scheduler: name=hello timeout=1m
    */5 * * * * echo "hello from $SCHEDULER_NODE"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenure
spec:
  replicas: 3
  selector:
    matchLabels: { app.kubernetes.io/name: tenure }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tenure }
    spec:
      # More than --grace (25s) and --kill-after (5s) together.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      # A Service named "scheduler" would otherwise set SCHEDULER_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: tenure }
      containers:
        - name: scheduler
          image: scheduler # Put your registry and tag here.
          args: [run, --watch, --listen, "0.0.0.0:8080", --log-format, json, /etc/tenure/crontab]
          env:
            - name: SCHEDULER_URI
              valueFrom:
                secretKeyRef: { name: tenure, key: uri }
            - name: SCHEDULER_TOKEN
              valueFrom:
                secretKeyRef: { name: tenure, key: token }
            - name: SCHEDULER_NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: http, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi } # Add what your commands need.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: crontab, mountPath: /etc/tenure, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: crontab
          configMap: { name: tenure }
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: tenure
spec:
  selector: { app.kubernetes.io/name: tenure }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenure
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: tenure }
