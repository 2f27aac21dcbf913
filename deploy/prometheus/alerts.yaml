# Scrape every node, with any token. These rules take each job to be one cluster, named raftstore or raftstore-*.
groups:
  - name: raftstore
    rules:
      - alert: RaftstoreNoLeader
        expr: max by (job) (raftstore_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no leader, and takes no writes."
          description: Start the nodes that are down. raftstore raft_status names them.
      - alert: RaftstoreNodeDown
        expr: up{job=~"raftstore.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, or is waiting to join its cluster."
          description: Its log says why.
      - alert: RaftstoreAllNodesDown
        expr: max by (job) (up{job=~"raftstore.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} answers."
          description: Applications keep the values that they have. Start the nodes.
      # Pods that are gone are no longer scraped, so they have no `up` that could be 0.
      - alert: RaftstoreAllNodesGone
        expr: >-
          (max by (job) (max_over_time(up{job=~"raftstore.*"}[1d])) unless on (job) up)
          or absent(max_over_time(up{job=~"raftstore.*"}[1d]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus finds no node of {{ or $labels.job \"raftstore\" }} to scrape."
          description: Applications keep the values that they have. Start the nodes.
      - alert: RaftstoreRestoreUnconfirmed
        expr: max by (job) (raftstore_restore_unconfirmed) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has restored itself from a backup."
          description: Check the data, then run raftstore raft_confirm_restore.
      - alert: RaftstoreBackupFailing
        expr: max by (job) (raftstore_backup_troubled) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backups of {{ $labels.job }} fail or are overdue."
          description: raftstore raft_status says why.
      - alert: RaftstoreCannotSurviveAFailure
        # A single node never survives a failure, and its backups have an alert of their own.
        expr: >-
          max by (job) (raftstore_failures_tolerated) == 0 and max by (job) (raftstore_healthy) == 0
          unless (count by (job) (raftstore_healthy) == 1 and max by (job) (raftstore_backup_troubled) > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "One more failure stops {{ $labels.job }}."
          description: raftstore raft_status says what is wrong.
      - alert: RaftstoreFrequentElections
        expr: max by (job) (increase(raftstore_elections_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps changing its leader."
          description: Look for a busy host, a slow disk or a poor network, or raise --election-ms.
      - alert: RaftstoreSlowDisk
        expr: histogram_quantile(0.99, rate(raftstore_fsync_seconds_bucket[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} takes over 250 ms to sync."
      - alert: RaftstoreDiskNearlyFull
        expr: raftstore_disk_free_bytes < raftstore_database_bytes + 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon have no room for a backup or a snapshot."
          description: Compact the history, or grow the disk.
      - alert: RaftstoreQuotaNearlyUsed
        expr: >-
          max by (job) (raftstore_live_bytes / raftstore_live_quota_bytes) > 0.8
          or max by (job) (raftstore_database_bytes / raftstore_history_quota_bytes) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has used 80% of a quota, and refuses writes at 100%."
          description: Delete keys, compact the history, shorten --keep-history, or raise the quota.
      - alert: RaftstoreBackupTooOld
        expr: time() - max by (job) (raftstore_last_backup_timestamp_seconds) > 26 * 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has not been backed up for over a day."
      - alert: RaftstoreWebhookFailing
        expr: max by (job) (raftstore_webhooks_troubled) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A webhook of {{ $labels.job }} is off, or keeps failing."
          description: Run raftstore raft_webhook list to see which, and why.
      - alert: RaftstoreUpgradeUnfinished
        expr: count by (job) (count by (job, release) (raftstore_release_info)) > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The nodes of {{ $labels.job }} run different releases."
