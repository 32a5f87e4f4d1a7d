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
    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=devices,
        min_available_clients=devices,
        initial_parameters=ndarrays_to_parameters(list(FIRST.values())),
        on_fit_config_fn=lambda number: {"round": number},
        evaluate_fn=lambda number, arrays, _: work.note_round(
            number, dict(zip(FIRST, arrays, strict=True))
        ),
    )
    config = flwr.server.ServerConfig(work.CASE["rounds"])
    flwr.server.start_server(server_address=sys.argv[1], config=config, strategy=strategy)


if sys.argv[2:]:
    flwr.client.start_client(server_address=sys.argv[1], client=Client().to_client())
else:
    serve(work.CASE["devices"])
