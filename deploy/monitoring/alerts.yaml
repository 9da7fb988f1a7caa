groups:
  - name: tidegate
    rules:
      - alert: TidegateNoController
        expr: max by (namespace, job) (tidegate_is_controller) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The metadata quorum has no leader. Start a majority of its voters.
      - alert: TidegateNoQuorum
        expr: tidegate_has_quorum == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: This broker reaches no controller that a majority of the voters follows.
      - alert: TidegateOfflinePartitions
        expr: max by (namespace, job) (tidegate_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Some partitions have no leader.
      - alert: TidegateBelowMinimumIsr
        expr: sum by (namespace, job) (tidegate_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Some partitions refuse writes with acks=all.
      - alert: TidegateFailedReplicas
        expr: tidegate_failed_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Some logs take no writes. The broker's log names the file and the cause.
      - alert: TidegateDamagedReplicas
        expr: tidegate_damaged_replicas > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Some replicas are damaged and not yet repaired. See `tidegate topic describe`.
      - alert: TidegateDamageFound
        # The second part is for damage that a broker found before its first scrape.
        expr: >-
          increase(tidegate_damage_found_total[1h]) > 0
          or (tidegate_damage_found_total > 0 unless tidegate_damage_found_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: This broker found damaged data in the last hour. Even if it is repaired, check the disk.
      - alert: TidegateUnderReplicated
        expr: sum by (namespace, job) (tidegate_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some replicas are out of sync.
      - alert: TidegateDiskFilling
        expr: tidegate_disk_free_bytes / tidegate_disk_total_bytes < 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Less than 15% of the data disk is free.
      - alert: TidegateSlowSync
        expr: histogram_quantile(0.99, sum by (namespace, job, le, instance) (rate(tidegate_sync_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Syncs take over 250 ms, and every acknowledgement waits for one.
      - alert: TidegatePluginFailing
        expr: sum by (namespace, job, plugin, source) (rate(tidegate_plugin_failures_total[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A plugin gives no verdict. See `tidegate plugin logs`.
      - alert: TidegateRoutedBacklog
        expr: sum by (namespace, job, topic) (tidegate_route_backlog_bytes) > 32e6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Routed records are waiting for a destination that cannot commit.
      - alert: TidegateMirrorStopped
        expr: max by (namespace, job, mirror) (tidegate_mirror_stopped_topics) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The source has truncated, deleted or re-created a topic. See `tidegate mirror describe`.
      - alert: TidegateMirrorStalled
        expr: max by (namespace, job, mirror, topic) (tidegate_mirror_stalled_seconds) > 15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A mirrored topic is not getting on. See `tidegate mirror describe`.
      - alert: TidegateRemoteStorageFailing
        expr: rate(tidegate_remote_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to remote storage fail, so old records cannot be read and the disks fill up.
      - alert: TidegateSlowMove
        expr: sum by (namespace, job) (tidegate_moving_partitions) > 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: Replicas have been on the move for half a day. A throttle may be below the inflow.
      - alert: TidegateReadsCrossRacks
        expr: sum by (namespace, job) (rate(tidegate_cross_rack_bytes_total[5m])) > 0.5 * sum by (namespace, job) (rate(tidegate_fetched_bytes_total[5m]))
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Most reads cross racks. A client.rack may be misspelt, or its rack may have no replica in sync.
