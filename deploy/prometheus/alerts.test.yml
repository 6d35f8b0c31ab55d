# promtool test rules alerts.test.yml. Each alert is quiet at first, and then fires.
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - name: NodeDown
    interval: 30s
    input_series:
      - { series: 'up{job="f",instance="a"}', values: '1 1 0x20' }
      - { series: 'tensorferry_build_info{job="f",instance="a"}', values: '1 1 stale' }
      - { series: 'up{job="other",instance="z"}', values: '0x22' }
    alert_rule_test:
      - { eval_time: 90s, alertname: TensorferryNodeDown }
      - eval_time: 9m
        alertname: TensorferryNodeDown
        exp_alerts:
          - exp_labels: { severity: critical, job: f, instance: a }
            exp_annotations:
              summary: 'Node a does not answer.'
              advice: '`tensorferry up` starts a node that has died.'
  - name: UnitDown
    interval: 30s
    input_series:
      - { series: 'tensorferry_units{state="down"}', values: '0 1 0 1x9' }
    alert_rule_test:
      - { eval_time: 1m, alertname: TensorferryUnitDown }
      - eval_time: 3m
        alertname: TensorferryUnitDown
        exp_alerts:
          - exp_labels: { severity: critical, state: down }
            exp_annotations:
              summary: 'An actor is down.'
              advice: '`tensorferry status` names it.'
  - name: RowsLost
    interval: 30s
    input_series:
      - { series: 'tensorferry_lost_bytes', values: '0 0 64' }
    alert_rule_test:
      - { eval_time: 30s, alertname: TensorferryRowsLost }
      - eval_time: 1m
        alertname: TensorferryRowsLost
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 'Rows have no copy left.'
              advice: 'A get names them. Write them again or clear them.'
  - name: RefusingChanges
    interval: 30s
    input_series:
      - { series: 'tensorferry_refusing_changes', values: '0 1 0 1x9' }
    alert_rule_test:
      - { eval_time: 1m, alertname: TensorferryRefusingChanges }
      - eval_time: 3m
        alertname: TensorferryRefusingChanges
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 'Every change is refused.'
              advice: '`tensorferry status` gives the cause, such as a full disk under the journal.'
  - name: OutdatedClients
    interval: 30s
    input_series:
      - { series: 'tensorferry_outdated_clients', values: '0 2x9' }
    alert_rule_test:
      - { eval_time: 1m, alertname: TensorferryOutdatedClients }
      - eval_time: 2m
        alertname: TensorferryOutdatedClients
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 'Clients have outlived an empty restart.'
              advice: 'All their calls fail until they connect anew.'
  - name: CopiesShort
    interval: 30s
    input_series:
      - { series: 'tensorferry_short_bytes', values: '64x30' }
    alert_rule_test:
      - { eval_time: 9m, alertname: TensorferryCopiesShort }
      - eval_time: 11m
        alertname: TensorferryCopiesShort
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: 'Rows lack a copy.'
              advice: 'The rebuild may have no room. Add a node, or clear rows.'
  - name: StoreFull
    interval: 30s
    input_series:
      - { series: 'tensorferry_put_wait_seconds', values: '0 20 50' }
    alert_rule_test:
      - { eval_time: 30s, alertname: TensorferryStoreFull }
      - eval_time: 1m
        alertname: TensorferryStoreFull
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: 'Puts wait for room.'
              advice: '`tensorferry status` says what fills the store.'
  - name: TaskStalled
    interval: 30s
    input_series:
      - { series: 'tensorferry_task_wait_seconds{task="train"}', values: '0+30x30' }
    alert_rule_test:
      - { eval_time: 9m, alertname: TensorferryTaskStalled }
      - eval_time: 11m
        alertname: TensorferryTaskStalled
        exp_alerts:
          - exp_labels: { severity: warning, task: train }
            exp_annotations:
              summary: 'Task train has had no rows for ten minutes.'
              advice: '`tensorferry status` says what the rows lack.'
  - name: LeaseHeldLong
    interval: 30s
    input_series:
      - { series: 'tensorferry_task_lease_age_seconds{task="train"}', values: '3500+30x9' }
    alert_rule_test:
      - { eval_time: 1m, alertname: TensorferryLeaseHeldLong }
      - eval_time: 3m
        alertname: TensorferryLeaseHeldLong
        exp_alerts:
          - exp_labels: { severity: warning, task: train }
            exp_annotations:
              summary: 'A lease of task train is an hour old.'
              advice: '`tensorferry status` names its holder. A lease_timeout ends such leases.'
  - name: DiskFailing
    interval: 30s
    input_series:
      - { series: 'tensorferry_disk_failing{actor="store-0"}', values: '0 1 0 1x9' }
    alert_rule_test:
      - { eval_time: 1m, alertname: TensorferryDiskFailing }
      - eval_time: 3m
        alertname: TensorferryDiskFailing
        exp_alerts:
          - exp_labels: { severity: critical, actor: store-0 }
            exp_annotations:
              summary: 'Unit store-0 cannot use its disk.'
              advice: 'It goes on from memory. `tensorferry status` gives the cause, such as a full file system.'
  - name: DiskDamaged
    interval: 30s
    input_series:
      - { series: 'tensorferry_disk_damaged_pages_total{actor="store-0"}', values: '0 0 0 2x150' }
    alert_rule_test:
      - { eval_time: 1m, alertname: TensorferryDiskDamaged }
      - eval_time: 2m
        alertname: TensorferryDiskDamaged
        exp_alerts:
          - exp_labels: { severity: warning, actor: store-0 }
            exp_annotations:
              summary: 'Unit store-0 has found damage on its disk.'
              advice: 'Check the device. `tensorferry drain` moves the rows off it.'
      - { eval_time: 70m, alertname: TensorferryDiskDamaged }
