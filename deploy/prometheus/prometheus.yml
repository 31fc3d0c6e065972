global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [rules.yml]
scrape_configs:
  - job_name: attendant
    authorization:
      credentials_file: /run/secrets/metrics_key
    static_configs:
      # One target for each server or cluster: any of its addresses gives the sum of all replicas.
      - targets: ["attendant:8000"]
