# The learner and its standby. Checkpoints live in Redis, so either can take over.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamalign-learner
spec:
  replicas: 2
  selector:
    matchLabels: {app: streamalign, role: learner}
  template:
    metadata:
      labels: {app: streamalign, role: learner}
    spec:
      # A service named streamalign would otherwise set STREAMALIGN_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamalign
          image: streamalign
          args: [serve, --role, learner]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: streamalign, key: REDIS_PASSWORD}
            - {name: STREAMALIGN_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@streamalign-redis:6379"}
            - name: STREAMALIGN_ADMIN_KEYS
              valueFrom:
                secretKeyRef: {name: streamalign, key: ADMIN_KEY}
            - name: STREAMALIGN_LEARN_KEYS
              valueFrom:
                secretKeyRef: {name: streamalign, key: LEARN_KEY}
            - name: STREAMALIGN_PREDICT_KEYS
              valueFrom:
                secretKeyRef: {name: streamalign, key: PREDICT_KEY}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 3
            failureThreshold: 100
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {cpu: "2"} # the server starts a thread for each core of its limit
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, emptyDir: {}}
