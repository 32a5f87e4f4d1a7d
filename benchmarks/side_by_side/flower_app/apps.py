"""The apps for SuperLink and SuperNodes. Run as a program, they go through Flower's simulation."""

import os

import work
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()


def record_of(weights):
    return ArrayRecord({name: Array(array) for name, array in weights.items()})


def weights_in(record):
    return {name: array.numpy() for name, array in record.items()}


@client.train()
def train(message, context):
    weights, examples = work.one_round(
        context.node_config["partition-id"],
        message.content["config"]["server-round"],
        weights_in(message.content["arrays"]),
    )
    reply = {"arrays": record_of(weights), "metrics": MetricRecord({"num-examples": examples})}
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def main(grid, context):
    devices = work.CASE["devices"]
    FedAvg(fraction_evaluate=0, min_train_nodes=devices, min_available_nodes=devices).start(
        grid,
        record_of(work.first_weights()),
        work.CASE["rounds"],
        evaluate_fn=lambda number, record: work.note_round(number, lambda: weights_in(record)),
    )


if work.CASE.get("threshold"):
    from secure import client, server

if __name__ == "__main__":
    import apps  # by name, so that Ray's workers keep what they have loaded
    from flwr.simulation import run_simulation

    run_simulation(
        apps.server,
        apps.client,
        work.CASE["devices"],
        backend_config={
            "client_resources": {"num_cpus": 1, "num_gpus": 0},
            "init_args": {"num_cpus": os.cpu_count(), "include_dashboard": False},
        },
    )
