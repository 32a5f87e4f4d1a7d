"""The apps under SecAgg+, in which every device holds a share of every other's secrets."""

import work
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.server import LegacyContext, ServerConfig
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp
from quickest import Client, TimedAverage

client = ClientApp(
    lambda context: Client(context.node_config["partition-id"]).to_client(), mods=[secaggplus_mod]
)
server = ServerApp()


@server.main()
def main(grid, context):
    # Each device weighs 1. The default allows for 1,000, which would round the noise away.
    secure = SecAggPlusWorkflow(work.CASE["devices"], work.CASE["threshold"], max_weight=1)
    legacy = LegacyContext(context, ServerConfig(work.CASE["rounds"]), TimedAverage())
    DefaultWorkflow(fit_workflow=secure)(grid, legacy)
