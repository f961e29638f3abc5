# Prometheus alert rules for the scheduler. Every replica reports the whole namespace, so each rule
# folds the replicas into one alert. TenureDown expects the scrape job to be named "tenure".
groups:
  - name: tenure
    rules:
      - alert: TenureJobFailed
        # The second half catches a failure that a success has followed between two scrapes.
        expr: >
          max by (job, tenure_namespace, tenure_job) (tenure_job_failing) == 1
          or time() - max by (job, tenure_namespace, tenure_job) (tenure_job_last_failure_timestamp_seconds) < 15 * 60
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.tenure_job }} has failed"
          description: A run has failed for good. `scheduler runs` finds it, and `scheduler logs` has its output.

      - alert: TenureJobOverdue
        expr: max by (job, tenure_namespace, tenure_job) (tenure_job_overdue_seconds) > 5 * 60
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.tenure_job }} is {{ $value | humanizeDuration }} overdue"
          description: Nobody leads, no replica has the job, or those that have it are full.

      - alert: TenureJobDormant
        # A dormant schedule is never overdue. The wait lets a rolling restart finish.
        expr: max by (job, tenure_namespace, tenure_job) (tenure_job_dormant) == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.tenure_job }} does not fire, because the leader lacks it"
          description: Give every replica the same crontab, or give the odd one a namespace of its own.

      - alert: TenureJobVanished
        # It fires for a day. Editing an entry that has no name option also makes its job vanish.
        expr: >
          (
            max by (job, tenure_namespace, tenure_job) (max_over_time(tenure_job_scheduled[1d])) == 1
            unless max by (job, tenure_namespace, tenure_job) (tenure_job_scheduled) == 1
            unless max by (job, tenure_namespace, tenure_job) (tenure_job_dormant) == 1
          )
          and on (job, tenure_namespace) max by (job, tenure_namespace) (tenure_metrics_partial) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tenure_job }} is no longer in the crontab"
          description: It does not run any more. If that is meant, silence this alert.

      - alert: TenureTicksDropped
        # Ticks are dropped when an outage ends, so the count is compared with one from before that.
        expr: >
          max by (job, tenure_namespace, tenure_job) (tenure_job_dropped_ticks)
          - max by (job, tenure_namespace, tenure_job) (max_over_time(tenure_job_dropped_ticks[1d] offset 15m)) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tenure_job }} has missed {{ $value }} ticks"
          description: They came while nobody could fire them. `scheduler backfill` runs them.

      - alert: TenureCommandsDiffer
        # The wait lets a rolling restart finish.
        expr: max by (job, tenure_namespace, tenure_job) (tenure_job_commands_differ) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The replicas have different commands for {{ $labels.tenure_job }}"
          description: What runs depends on where it runs. `scheduler status` says which replicas agree.

      - alert: TenureJobStuck
        # An attempt has taken six hours, or a quarter of an hour and has cost the job a tick.
        expr: >
          max by (job, tenure_namespace, tenure_job) (tenure_job_running_seconds) > 6 * 3600
          or (
            max by (job, tenure_namespace, tenure_job) (tenure_job_running_seconds) > 15 * 60
            and max by (job, tenure_namespace, tenure_job) (delta(tenure_job_skipped_ticks[15m])) > 0
          )
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tenure_job }} has been running for {{ $value | humanizeDuration }}"
          description: Cancel the run with `scheduler cancel`, and give the job a timeout.

      - alert: TenureNoLeader
        expr: max by (job, tenure_namespace) (tenure_leaders) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Nobody leads {{ $labels.tenure_namespace }}"
          description: No tick is being fired. The replicas' logs say why none can take office.

      - alert: TenureReloadFailed
        expr: tenure_reload_failed == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} could not reload its crontab"
          description: It runs the old jobs, and will not start again. Its log names the bad lines.

      - alert: TenureNamespaceDown
        # It fires for a day after the last replica of a namespace was scraped.
        expr: >
          max by (job, tenure_namespace) (max_over_time(tenure_node_leading[1d]))
          unless max by (job, tenure_namespace) (tenure_node_leading)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No replica of {{ $labels.tenure_namespace }} can be scraped"
          description: None of its jobs may be running, and its other alerts are blind.

      - alert: TenureDatabaseDown
        expr: tenure_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read MongoDB"
          description: Its log has the cause. While this holds for every replica, the alerts above are blind.

      - alert: TenureDown
        expr: absent(up{job="tenure"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of the scheduler can be scraped
          description: Either none is running, or Prometheus lacks the token. All other alerts are blind.
