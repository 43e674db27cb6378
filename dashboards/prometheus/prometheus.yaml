# The compose file's Prometheus. Elsewhere, copy the scrape job and the `rule_files` line.
global:
  scrape_interval: 30s

rule_files: [rules.yaml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  - job_name: pushgateway
    honor_labels: true
    static_configs:
      - targets: [pushgateway:9091]
  # With no gateway, scrape `detmon stream` itself, on port 9464.
