# Beside this file go alerts.yml, the coordinator's keys/authority.pem, and a file with the token
# that `nightfleet coordinator token add prometheus` prints.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: nightfleet
    scrape_interval: 1m
    scheme: https
    tls_config:
      ca_file: authority.pem
    authorization:
      credentials_file: nightfleet-token
    static_configs:
      - targets: ["hub.example.org:8470"]
