# For `promtool test rules`. Instance a reads the slot s, and b stands by.
rule_files: [../../../packaging/service/alerts.yml]
evaluation_interval: 1m

tests:
  - name: all is well, just under each threshold
    interval: 1m
    input_series:
      - &a_info {series: 'walfeed_info{job="walfeed",instance="a",slot="s",version="1"}', values: 1x200}
      - &a_up {series: 'up{job="walfeed",instance="a"}', values: 1x200}
      - &a_healthy {series: 'walfeed_healthy{job="walfeed",instance="a"}', values: 1x200}
      - &a_active {series: 'walfeed_standby{job="walfeed",instance="a"}', values: 0x200}
      - &b_info {series: 'walfeed_info{job="walfeed",instance="b",slot="s",version="1"}', values: 1x200}
      - &b_up {series: 'up{job="walfeed",instance="b"}', values: 1x200}
      - &b_healthy {series: 'walfeed_healthy{job="walfeed",instance="b"}', values: 1x200}
      - &b_standby {series: 'walfeed_standby{job="walfeed",instance="b"}', values: 1x200}
      - {series: 'walfeed_lag_seconds{job="walfeed",instance="a"}', values: 300x200}
      - {series: 'walfeed_retained_bytes{job="walfeed",instance="a"}', values: 10737418240x200}
      - {series: 'walfeed_dead_letters_total{job="walfeed",instance="a"}', values: 0x200}
      - {series: 'walfeed_tables{job="walfeed",instance="a",state="loading"}', values: 3x200}
      - {series: 'walfeed_tables{job="walfeed",instance="a",state="stale"}', values: 0x200}
      - {series: 'up{job="other",instance="c"}', values: 0x200}
    promql_expr_test:
      - {expr: 'last_over_time(ALERTS[1d])', eval_time: 30m, exp_samples: []}

  - name: the standby takes over, so only the instance is missed
    interval: 1m
    input_series:
      - &a_info_ends {series: 'walfeed_info{job="walfeed",instance="a",slot="s",version="1"}', values: 1x9 stale}
      - &a_dies {series: 'up{job="walfeed",instance="a"}', values: 1x9 0x200}
      - &a_healthy_ends {series: 'walfeed_healthy{job="walfeed",instance="a"}', values: 1x9 stale}
      - &a_active_ends {series: 'walfeed_standby{job="walfeed",instance="a"}', values: 0x9 stale}
      - *b_info
      - *b_up
      - *b_healthy
      - &b_takes_over {series: 'walfeed_standby{job="walfeed",instance="b"}', values: 1x10 0x200}
    promql_expr_test:
      - {expr: &fired 'group by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1d]))', eval_time: 14m, exp_samples: []}
      - {expr: *fired, eval_time: 15m, exp_samples: [{labels: '{alertname="WalfeedInstanceDown"}', value: 1}]}

  - name: a healthy standby does not hide a reader that cannot deliver
    interval: 1m
    input_series:
      - *a_info
      - *a_up
      - *a_active
      - {series: 'walfeed_healthy{job="walfeed",instance="a"}', values: 1x9 0x9 1x9}
      - *b_info
      - *b_up
      - *b_healthy
      - *b_standby
    promql_expr_test:
      - {expr: &firing 'group by (alertname, slot) (ALERTS{alertstate="firing",job="walfeed",slot!=""})', eval_time: 11m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: &down [{labels: '{alertname="WalfeedReaderDown",slot="s"}', value: 1}]}
      - {expr: *firing, eval_time: 20m, exp_samples: []}

  - name: the only instance dies, and another source has a slot of that name
    interval: 1m
    input_series:
      - *a_info_ends
      - *a_dies
      - *a_healthy_ends
      - *a_active_ends
      - {series: 'walfeed_info{job="walfeed-2",instance="c",slot="s",version="1"}', values: 1x200}
      - {series: 'walfeed_healthy{job="walfeed-2",instance="c"}', values: 1x200}
      - {series: 'walfeed_standby{job="walfeed-2",instance="c"}', values: 0x200}
    promql_expr_test:
      - {expr: *firing, eval_time: 12m, exp_samples: *down}
      - {expr: *firing, eval_time: 3h, exp_samples: *down}

  - name: a pipeline that is no longer scraped is not missed
    interval: 1m
    input_series:
      - *a_info_ends
      - *a_healthy_ends
      - *a_active_ends
      - {series: 'up{job="walfeed",instance="a"}', values: 1x9 stale}
    promql_expr_test:
      - {expr: *fired, eval_time: 30m, exp_samples: []}

  - name: lag, retained WAL and a stale table last through a takeover
    interval: 1m
    input_series:
      - *a_info_ends
      - *a_dies
      - *a_healthy_ends
      - *a_active_ends
      - *b_info
      - *b_up
      - *b_healthy
      - {series: 'walfeed_standby{job="walfeed",instance="b"}', values: 1x9 0x200}
      - {series: 'walfeed_lag_seconds{job="walfeed",instance="a"}', values: 0x6 301x2 stale}
      - {series: 'walfeed_lag_seconds{job="walfeed",instance="b"}', values: _x10 301x19 0}
      - {series: 'walfeed_retained_bytes{job="walfeed",instance="a"}', values: 0x6 10737418241x2 stale}
      - {series: 'walfeed_retained_bytes{job="walfeed",instance="b"}', values: _x10 10737418241x19 0}
      - {series: 'walfeed_tables{job="walfeed",instance="a",state="stale"}', values: 0x6 1x2 stale}
      - {series: 'walfeed_tables{job="walfeed",instance="b",state="stale"}', values: 0x9 1x19 0}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: [&lag {labels: '{alertname="WalfeedLagging",slot="s"}', value: 1}]}
      - {expr: *firing, eval_time: 16m, exp_samples: [*lag]}
      - {expr: *firing, eval_time: 17m, exp_samples: [*lag, &stale {labels: '{alertname="WalfeedStaleTable",slot="s"}', value: 1}]}
      - {expr: *firing, eval_time: 21m, exp_samples: [*lag, *stale]}
      - {expr: *firing, eval_time: 22m, exp_samples: [*lag, *stale, {labels: '{alertname="WalfeedRetainsLog",slot="s"}', value: 1}]}
      - {expr: *firing, eval_time: 30m, exp_samples: []}
    alert_rule_test:
      - eval_time: 22m
        alertname: WalfeedRetainsLog
        exp_alerts:
          - exp_labels: {job: walfeed, slot: s, severity: warning}
            exp_annotations:
              summary: Slot s keeps 10GiB of WAL.
              description: Run walfeed doctor on the source, which names the cause.

  - name: dead letters from before the first scrape, and later ones, count for an hour each
    interval: 1m
    input_series:
      - *a_info
      - *a_up
      - *a_healthy
      - *a_active
      - {series: 'walfeed_dead_letters_total{job="walfeed",instance="a"}', values: 2x99 3x100}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: &letters [{labels: '{alertname="WalfeedDeadLetters",slot="s"}', value: 1}]}
      - {expr: *firing, eval_time: 62m, exp_samples: []}
      - {expr: *firing, eval_time: 100m, exp_samples: *letters}
      - {expr: *firing, eval_time: 158m, exp_samples: *letters}
      - {expr: *firing, eval_time: 162m, exp_samples: []}
