groups:
  - name: nightfleet
    rules:
      - alert: NightfleetCoordinatorDown
        expr: up{job="nightfleet"} == 0 or absent(up{job="nightfleet"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The coordinator gives no metrics.
          description: >-
            Devices go on serving, but no night may run. Prometheus's page of targets says why. On
            the coordinator, see journalctl -u nightfleet-coordinator.

      - alert: NightfleetMostDevicesAway
        expr: nightfleet_devices_connected < 0.5 * nightfleet_devices
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Fewer than half of the devices are connected.
          description: >-
            A night needs half of them by default. Check the broker, and run nightfleet agent
            doctor on one that is away.

      - alert: NightfleetNightFailed
        expr: nightfleet_last_night{state="failed"} == 1
        labels: {severity: warning}
        annotations:
          summary: The last night of {{ $labels.name }} failed.
          description: Devices serve what they had. The dashboard gives the cause.

      - alert: NightfleetNightHeld
        expr: nightfleet_last_night{state="held"} == 1
        labels: {severity: info}
        annotations:
          summary: The last night of {{ $labels.name }} was held.
          description: Devices serve what they had. If it happens again, look at their records.

      - alert: NightfleetNightsNeverEnd
        expr: nightfleet_nights_open > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: Some night has been open or waiting for a whole day.
          description: The dashboard shows whom it awaits. Cancel it, or give the jobs fewer rounds.

      # After a start, every device seems silent for some minutes.
      - alert: NightfleetNeedsAttention
        expr: nightfleet_concerns{kind!~"failed|held"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Concerns of the kind {{ $labels.kind }}: {{ $value }}."
          description: The dashboard's overview names each, and so does nightfleet coordinator status.
