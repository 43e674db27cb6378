apiVersion: 1
providers:
  - name: detmon
    folder: detmon
    type: file
    options:
      path: /etc/detmon/dashboards
