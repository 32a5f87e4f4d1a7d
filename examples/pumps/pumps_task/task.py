"""The power that a sound pump should draw. One that draws more is wearing out."""

from nightfleet_tasks.table.task import TableTask


class Pumps(TableTask):
    name = "pumps"
    version = 1

    features = ("flow", "head", "water_temperature")
    target = "power"

    network = "pumps_task.network:build"
