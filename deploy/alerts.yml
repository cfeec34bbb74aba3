# Prometheus alert rules for rowtide. They assume a scrape job named "rowtide".
groups:
  - name: rowtide
    rules:
      - alert: RowtideDown
        expr: up{job="rowtide"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "rowtide on {{ $labels.instance }} does not answer"
      - alert: RowtideNotReady
        expr: rowtide_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} is not ready; /readyz says why"
      - alert: RowtideTableStopped
        expr: max by (pipeline, table) (rowtide_table_stopped) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} needs a person; run `rowtide status`"
      - alert: RowtideTableHeldUp
        expr: max by (pipeline, table) (rowtide_table_waiting) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} waits for a lock or a server; `rowtide status` says which"
      # Capture's lag. Deletes and unstamped changes can be later than this, and have the next two rules.
      - alert: RowtideLagging
        expr: min by (pipeline, table) (rowtide_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} is {{ $value | humanizeDuration }} behind"
      # A quiet table is looked at every five minutes. With a soft delete or a delete log, only the hourly comparison looks.
      - alert: RowtideDeletesOverdue
        expr: |
          min by (pipeline, table) (rowtide_deletes_age_seconds) > 7200
            unless on (pipeline, table) rowtide_table_backfilling == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} was last checked for deletes {{ $value | humanizeDuration }} ago; raise --source-budget"
      # Where only the hourly comparison finds them, an age of over an hour is usual.
      - alert: RowtideUnstampedChangesOverdue
        expr: |
          min by (pipeline, table) (rowtide_unstamped_age_seconds) > 10800
            unless on (pipeline, table) rowtide_table_backfilling == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} was last checked for unstamped changes {{ $value | humanizeDuration }} ago; raise --source-budget"
      # While rowtide is down it reports nothing, and only the server's max_slot_wal_keep_size caps the WAL.
      - alert: RowtideSlotRetainsWal
        expr: max by (pipeline) (rowtide_retained_wal_bytes) > max by (pipeline) (rowtide_max_retained_wal_bytes) / 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The slot of pipeline {{ $labels.pipeline }} retains {{ $value | humanize1024 }}B of WAL, over half its limit"
      - alert: RowtideRowsParked
        expr: max by (pipeline, table) (rowtide_parked_rows) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has parked rows; run `rowtide errors list`"
      - alert: RowtideLongSourceTransaction
        expr: max by (pipeline) (rowtide_oldest_open_transaction_seconds) > 3600
        labels: {severity: info}
        annotations:
          summary: "A source transaction is {{ $value | humanizeDuration }} old; that stretch is read again when it ends"
      - alert: RowtideBackingOff
        expr: rowtide_throttle_level > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} has slowed its bulk work for half an hour; `rowtide status` says why"
