# For a Prometheus in the cluster that may list and watch pods. Mount the secret `streamalign` at /etc/streamalign.
rule_files:
  - alerts.yaml
scrape_configs:
  - job_name: streamalign
    scrape_interval: 15s
    authorization:
      credentials_file: /etc/streamalign/PREDICT_KEY
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: app=streamalign}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: http, action: keep}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
      # The alerts take each job for one server.
      - {source_labels: [__meta_kubernetes_namespace], replacement: streamalign-$1, target_label: job}
