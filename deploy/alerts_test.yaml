# promtool test rules deploy/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: A healthy namespace with a long job and an old failure raises nothing.
    interval: 1m
    input_series:
      - { series: 'up{job="tenure",instance="a"}', values: 1x60 }
      - { series: 'up{job="tenure",instance="b"}', values: 0x60 }
      - { series: 'tenure_database_up{job="tenure",instance="a"}', values: 1x60 }
      - { series: 'tenure_leaders{job="tenure",instance="a"}', values: 1x58 0 0 }
      - { series: 'tenure_job_failing{job="tenure",tenure_job="x"}', values: 0x60 }
      - { series: 'tenure_job_last_failure_timestamp_seconds{job="tenure",tenure_job="x"}', values: 60x60 }
      - { series: 'tenure_job_overdue_seconds{job="tenure",tenure_job="x"}', values: 5x60 }
      - { series: 'tenure_job_dormant{job="tenure",tenure_job="x"}', values: 0x55 1x4 }
      - { series: 'tenure_job_running_seconds{job="tenure",tenure_job="x"}', values: 0+60x60 }
      - { series: 'tenure_job_skipped_ticks{job="tenure",tenure_job="x"}', values: 3x60 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 60m, exp_samples: [] }

  - name: Each trouble raises one alert, however many replicas report it.
    interval: 1m
    input_series:
      - { series: 'tenure_database_up{job="tenure",instance="c"}', values: 0x60 }
      - { series: 'tenure_leaders{job="tenure",instance="a"}', values: 0x60 }
      - { series: 'tenure_leaders{job="tenure",instance="b"}', values: 0x60 }
      - { series: 'tenure_job_failing{job="tenure",instance="a",tenure_job="failing"}', values: 1x60 }
      - { series: 'tenure_job_failing{job="tenure",instance="b",tenure_job="failing"}', values: 1x60 }
      - { series: 'tenure_job_last_failure_timestamp_seconds{job="tenure",tenure_job="recovered"}', values: _x55 3300x5 }
      - { series: 'tenure_job_overdue_seconds{job="tenure",tenure_job="late"}', values: 0+60x60 }
      - { series: 'tenure_job_dormant{job="tenure",tenure_job="lacked"}', values: 1x60 }
      - { series: 'tenure_job_running_seconds{job="tenure",tenure_job="endless"}', values: 21600+60x60 }
      - { series: 'tenure_job_running_seconds{job="tenure",tenure_job="blocking"}', values: 0+60x60 }
      - { series: 'tenure_job_skipped_ticks{job="tenure",tenure_job="blocking"}', values: 0x54 1x5 }
    promql_expr_test:
      - expr: count by (alertname, tenure_job) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="TenureJobFailed",tenure_job="failing"}', value: 1 }
          - { labels: '{alertname="TenureJobFailed",tenure_job="recovered"}', value: 1 }
          - { labels: '{alertname="TenureJobOverdue",tenure_job="late"}', value: 1 }
          - { labels: '{alertname="TenureJobStuck",tenure_job="endless"}', value: 1 }
          - { labels: '{alertname="TenureJobStuck",tenure_job="blocking"}', value: 1 }
          - { labels: '{alertname="TenureJobDormant",tenure_job="lacked"}', value: 1 }
          - { labels: '{alertname="TenureNoLeader"}', value: 1 }
          - { labels: '{alertname="TenureDatabaseDown"}', value: 1 }
          - { labels: '{alertname="TenureDown"}', value: 1 }

  - name: A job that did not run raises an alert, and its neighbours none.
    interval: 1m
    input_series:
      - { series: 'up{job="tenure",instance="a"}', values: 1x60 }
      - { series: 'tenure_node_leading{job="tenure",instance="a",tenure_namespace="up"}', values: 0x60 }
      - { series: 'tenure_node_leading{job="tenure",instance="replaced",tenure_namespace="up"}', values: 1x20 stale }
      - { series: 'tenure_node_leading{job="tenure",instance="b",tenure_namespace="down"}', values: 1x20 stale }
      - { series: 'tenure_metrics_partial{job="tenure",tenure_namespace="up"}', values: 0x60 }
      - { series: 'tenure_job_scheduled{job="tenure",tenure_namespace="down",tenure_job="unseen"}', values: 1x20 stale }
      - { series: 'tenure_job_scheduled{job="tenure",tenure_namespace="up",tenure_job="kept"}', values: 1x60 }
      - { series: 'tenure_job_scheduled{job="tenure",tenure_namespace="up",tenure_job="removed"}', values: 1x20 stale }
      - { series: 'tenure_job_scheduled{job="tenure",tenure_namespace="up",tenure_job="failed-and-removed"}', values: 1x20 0x39 }
      - { series: 'tenure_job_scheduled{job="tenure",tenure_namespace="up",tenure_job="unscheduled"}', values: 0x60 }
      - { series: 'tenure_job_dropped_ticks{job="tenure",tenure_namespace="up",tenure_job="kept"}', values: 0x10 4x49 }
      - { series: 'tenure_job_dropped_ticks{job="tenure",instance="replaced",tenure_namespace="up",tenure_job="missed"}', values: 1x20 stale }
      - { series: 'tenure_job_dropped_ticks{job="tenure",instance="a",tenure_namespace="up",tenure_job="missed"}', values: _x55 7x5 }
      - { series: 'tenure_job_commands_differ{job="tenure",tenure_namespace="up",tenure_job="split"}', values: 1x60 }
      - { series: 'tenure_job_commands_differ{job="tenure",tenure_namespace="up",tenure_job="kept"}', values: 0x50 1x9 }
      - { series: 'tenure_reload_failed{job="tenure",instance="a",tenure_namespace="up"}', values: 0x50 1x9 }
      - { series: 'tenure_reload_failed{job="tenure",instance="c",tenure_namespace="mended"}', values: 1x50 0x9 }
    promql_expr_test:
      - expr: count by (alertname, tenure_namespace, tenure_job) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="TenureNamespaceDown",tenure_namespace="down"}', value: 1 }
          - { labels: '{alertname="TenureJobVanished",tenure_namespace="up",tenure_job="removed"}', value: 1 }
          - { labels: '{alertname="TenureJobVanished",tenure_namespace="up",tenure_job="failed-and-removed"}', value: 1 }
          - { labels: '{alertname="TenureTicksDropped",tenure_namespace="up",tenure_job="missed"}', value: 1 }
          - { labels: '{alertname="TenureReloadFailed",tenure_namespace="up"}', value: 1 }
          - { labels: '{alertname="TenureCommandsDiffer",tenure_namespace="up",tenure_job="split"}', value: 1 }
