# The tests that span more than a day, at a coarse interval to keep them quick.
rule_files: [rules.yaml]
evaluation_interval: 20m

tests:
  - name: lost offsets fire for a day, also when they were lost while the stream was down
    interval: 20m
    input_series:
      - {series: 'detmon_lost_offsets_total{monitor="m", source="running"}', values: 0x75 500x5}
      - {series: 'detmon_lost_offsets_total{monitor="m", source="was down"}', values: 0x2 _x73 500x5}
      - {series: 'detmon_lost_offsets_total{monitor="m", source="long ago"}', values: 70x80}
      - {series: 'detmon_lost_offsets_total{monitor="m", source="reset"}', values: 70x75 0x5}
    alert_rule_test:
      - eval_time: 26h
        alertname: DetmonOffsetsLost
        exp_alerts:
          - exp_labels: {monitor: m, source: running, severity: critical}
            exp_annotations:
              summary: m lost records of running
              description: &lost >-
                In the last day the broker deleted 500 offsets before they were read, against a limit of 0.
                Their windows lack them for good.
              runbook: docs/runbook.md#detmonoffsetslost
          - exp_labels: {monitor: m, source: was down, severity: critical}
            exp_annotations:
              summary: m lost records of was down
              description: *lost
              runbook: docs/runbook.md#detmonoffsetslost
