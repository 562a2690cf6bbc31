scrape_configs:
  - job_name: nearvote
    scrape_interval: 15s
    static_configs:
      - targets: ["nearvote:9464"]
