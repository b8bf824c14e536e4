# Alert rules for Prometheus, over what `walfeed --listen` serves.
#
# Instances with the same job and slot count as one pipeline, so that a takeover by a standby
# neither raises an alert nor clears one. Give each source server a job of its own, with a name
# that starts with "walfeed".

groups:
  - name: walfeed
    rules:
      # An instance that is down no longer says which slot it reads, so this remembers.
      - record: instance_slot:walfeed_info:group
        expr: |
          group by (job, instance, slot) (
            walfeed_info
            or (last_over_time(walfeed_info[1d]) and on (job, instance) up == 0)
          )

      - alert: WalfeedReaderDown
        expr: |
          group by (job, slot) (instance_slot:walfeed_info:group)
          unless
          group by (job, slot) (
            instance_slot:walfeed_info:group
            and on (job, instance) walfeed_healthy == 1
            and on (job, instance) walfeed_standby == 0
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No instance delivers the changes of slot {{ $labels.slot }}.
          description: The source keeps its WAL meanwhile. See /healthz, or the log, for the cause.

      # Also for a standby, and for an instance that has not been seen in the last day.
      - alert: WalfeedInstanceDown
        expr: up{job=~"walfeed.*"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: walfeed at {{ $labels.instance }} does not answer.
          description: See whether its service runs.

      - alert: WalfeedLagging
        expr: |
          max by (job, slot) (
            instance_slot:walfeed_info:group * on (job, instance) group_left () walfeed_lag_seconds
          ) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Slot {{ $labels.slot }} is {{ $value | humanizeDuration }} behind its source.
          description: The destination is slow or stalled, or the reader works off a backlog.

      # Keep the threshold well below max_slot_wal_keep_size, and below what the disk can spare.
      - alert: WalfeedRetainsLog
        expr: |
          max by (job, slot) (
            instance_slot:walfeed_info:group * on (job, instance) group_left () walfeed_retained_bytes
          ) > 10 * 1024 ^ 3
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Slot {{ $labels.slot }} keeps {{ $value | humanize1024 }}B of WAL.
          description: Run walfeed doctor on the source, which names the cause.

      # increase() misses what was counted before an instance's first scrape, hence the second part.
      - alert: WalfeedDeadLetters
        expr: |
          group by (job, slot) (
            instance_slot:walfeed_info:group and on (job, instance) (
              increase(walfeed_dead_letters_total[1h]) > 0
              or (
                last_over_time(walfeed_dead_letters_total[1h]) > 0
                unless last_over_time(walfeed_dead_letters_total[1d] offset 1h)
              )
            )
          )
        labels:
          severity: warning
        annotations:
          summary: Events of slot {{ $labels.slot }} were set aside in the last hour.
          description: Their topics lack them. The file of --dead-letter has each, with its cause.

      - alert: WalfeedStaleTable
        expr: |
          max by (job, slot) (
            instance_slot:walfeed_info:group
            * on (job, instance) group_left () walfeed_tables{state="stale"}
          ) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Slot {{ $labels.slot }} has tables that need a load and do not get one.
          description: The log names each table and the cause.
