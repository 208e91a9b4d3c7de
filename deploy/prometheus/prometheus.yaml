global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yaml
scrape_configs:
  - job_name: streamalign
    authorization:
      credentials_file: /run/secrets/predict_key
    static_configs:
      - targets: ["streamalign:8000"]
