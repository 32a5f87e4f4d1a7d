"""The examples at the foot of each `--help`. A test checks that every one parses."""

import click

EXAMPLES = """
demo traffic --keep-running
demo city
inspect travel doors.xlsx
inspect traffic counts.csv --date-order day-first --save-mapping counters.toml
simulate travel --data doors.csv --out results --country CN
simulate vision --data fashion-mnist --out results --split rotation --ratios 0,0.5
simulate series --data pumps.csv --out results --set train_rows=400 --set ignore=anomaly
paper --data fashion-mnist --out results
download fashion-mnist --out fashion-mnist
completion bash
coordinator init --host hub.example.org --listen 0.0.0.0
coordinator init --broker wss://mqtt.example.org/mqtt --broker-user hub
coordinator run --log-format json
coordinator install-service --user nightfleet --home /var/lib/nightfleet-coordinator
coordinator invite east-gate
coordinator invite gate --count 50 --tag pilot
coordinator invite east-gate --replace
coordinator revoke east-gate
coordinator tag east-gate pilot coast
coordinator status --json
coordinator diagnose east-gate
coordinator webhook https://chat.example.org/hooks/SECRET --stale-days 2
coordinator backup fleet.tar.gz
coordinator restore fleet.tar.gz --home hub
coordinator confirm --operator admin --token prometheus
coordinator replace-key
coordinator move --host fleet.example.org --http-port 443
coordinator move --finish
coordinator audit --limit 200
coordinator operator add night-shift --role read-only
coordinator operator list
coordinator operator remove night-shift
coordinator token add prometheus
coordinator token list
coordinator token remove prometheus
job add mornings --task travel --at 02:00 --timezone Asia/Shanghai --country CN
job add mornings --task travel --aggregation secure --epsilon 3
job edit mornings --at 03:30 --deadline 1800
job run mornings --wait
job cancel mornings
job list
job show mornings
job pause mornings
job resume mornings
job remove mornings
release list mornings
release rollback mornings
release export mornings --out models
release export pumps --out models --batch 1 --opset 13 --fold-scaling
agent join INVITE --profile raspberry-pi-4
agent ingest travel doors.csv residents.csv
agent run --api-port 8472
agent install-service --user nightfleet --home /var/lib/nightfleet-agent
agent status --json
agent proxy http://proxy.example.org:3128
agent move fleet.example.org:443
agent doctor
agent report --out report.html
agent scorecard traffic --days 7
agent alarms --closed
agent imports
agent undo 3
agent remove traffic --station north-gate --from 2025-03-01 --to 2025-03-07
agent rename traffic --channel entries --to inflow
agent rename traffic --list
agent rename traffic --channel entries --lift
agent doubts
agent accept traffic --station stadium --from 2025-05-17 --to 2025-05-17
agent forget --household 17 --village east
agent readmit --household 17 --village east --from 2025-09-01
agent backup east-gate.tar.gz
agent restore east-gate.tar.gz
agent predict travel --household 17 --date 2025-03-03
agent predict traffic --json
agent predict route --household 17 --date tomorrow
agent predict route --origin home --destination airport --time 07:45
agent predict vision --image photo.jpg
agent predict series --machine pump-2
profile list
profile show raspberry-pi-4 --toml
profile probe
model check my_network:build --input 3,224,224 --out checked
model check my_network:build --input 128 --ids 30000
task list
task new occupancy
""".strip().splitlines()


def with_examples(command: click.Command, *path: str) -> click.Command:
    if isinstance(command, click.Group):
        for name, inner in command.commands.items():
            with_examples(inner, *path, name)
    elif own := [
        f"nightfleet {line}" for line in EXAMPLES if tuple(line.split()[: len(path)]) == path
    ]:
        command.epilog = "\n  ".join(["\b\nFor example:", *own])  # \b keeps the lines apart
    return command
