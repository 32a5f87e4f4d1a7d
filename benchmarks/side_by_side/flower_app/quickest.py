"""Flower's quickest mode, which is deprecated: clients that stay up, on a gRPC stream.

python quickest.py ADDRESS [DEVICE]
"""

import sys

import flwr
import work
from flwr.common import ndarrays_to_parameters
from flwr.server.strategy import FedAvg

FIRST = work.first_weights()


class Client(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        sent = dict(zip(FIRST, parameters, strict=True))
        weights, examples = work.one_round(int(sys.argv[2]), config["round"], sent)
        return [weights[name] for name in FIRST], examples, {}


def serve(devices):
    clients = flwr.server.SimpleClientManager()

    def note(number, arrays, _):
        clients.wait_for(devices)  # so that the clock starts when all are up, as nightfleet's does
        work.note_round(number, dict(zip(FIRST, arrays, strict=True)))

    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=devices,
        min_available_clients=devices,
        initial_parameters=ndarrays_to_parameters(list(FIRST.values())),
        on_fit_config_fn=lambda number: {"round": number},
        evaluate_fn=note,
    )
    config = flwr.server.ServerConfig(work.CASE["rounds"])
    flwr.server.start_server(
        server_address=sys.argv[1], config=config, strategy=strategy, client_manager=clients
    )


if sys.argv[2:]:
    flwr.client.start_client(server_address=sys.argv[1], client=Client().to_client())
else:
    serve(work.CASE["devices"])
