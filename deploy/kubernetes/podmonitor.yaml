# For the Prometheus Operator. The kustomization leaves it out, since a cluster without the operator would refuse it.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: streamalign
spec:
  selector:
    matchLabels: {app: streamalign}
  jobLabel: app
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: {name: streamalign, key: PREDICT_KEY}
