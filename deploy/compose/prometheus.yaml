global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
- job_name: quotaline
  dns_sd_configs:
  - {names: [quotaline], type: A, port: 8080}
