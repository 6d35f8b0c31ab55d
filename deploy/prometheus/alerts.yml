# Add this file to `rule_files`. docs/metrics.md explains the metrics.
groups:
  - name: tensorferry
    rules:
      - alert: TensorferryNodeDown
        expr: up == 0 and on (job, instance) last_over_time(tensorferry_build_info[1d])
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'Node {{ $labels.instance }} does not answer.'
          advice: '`tensorferry up` starts a node that has died.'
      - alert: TensorferryUnitDown
        expr: tensorferry_units{state="down"} > 0 or tensorferry_actor_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'An actor is down.'
          advice: '`tensorferry status` names it.'
      - alert: TensorferryRowsLost
        expr: tensorferry_lost_bytes > 0
        labels: { severity: critical }
        annotations:
          summary: 'Rows have no copy left.'
          advice: 'A get names them. Write them again or clear them.'
      - alert: TensorferryRefusingChanges
        expr: tensorferry_refusing_changes == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'Every change is refused.'
          advice: '`tensorferry status` gives the cause, such as a full disk under the journal.'
      - alert: TensorferryOutdatedClients
        expr: tensorferry_outdated_clients > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'Clients have outlived an empty restart.'
          advice: 'All their calls fail until they connect anew.'
      - alert: TensorferryCopiesShort
        expr: tensorferry_short_bytes > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'Rows lack a copy.'
          advice: 'The rebuild may have no room. Add a node, or clear rows.'
      - alert: TensorferryStoreFull
        expr: tensorferry_put_wait_seconds > 30
        labels: { severity: warning }
        annotations:
          summary: 'Puts wait for room.'
          advice: '`tensorferry status` says what fills the store.'
      - alert: TensorferryDiskFailing
        expr: tensorferry_disk_failing == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'Unit {{ $labels.actor }} cannot use its disk.'
          advice: 'It goes on from memory. `tensorferry status` gives the cause, such as a full file system.'
      - alert: TensorferryDiskDamaged
        expr: increase(tensorferry_disk_damaged_pages_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Unit {{ $labels.actor }} has found damage on its disk.'
          advice: 'Check the device. `tensorferry drain` moves the rows off it.'
      - alert: TensorferryTaskStalled
        expr: tensorferry_task_wait_seconds > 600
        labels: { severity: warning }
        annotations:
          summary: 'Task {{ $labels.task }} has had no rows for ten minutes.'
          advice: '`tensorferry status` says what the rows lack.'
      - alert: TensorferryLeaseHeldLong
        expr: tensorferry_task_lease_age_seconds > 3600
        labels: { severity: warning }
        annotations:
          summary: 'A lease of task {{ $labels.task }} is an hour old.'
          advice: '`tensorferry status` names its holder. A lease_timeout ends such leases.'
