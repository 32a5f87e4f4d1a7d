"""Flower's quickest mode, which is deprecated: clients that stay up, on a gRPC stream.

python quickest.py ADDRESS [DEVICE]
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import flwr
import numpy as np
import work
from flwr.common import GetPropertiesIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAvg

NAMES = np.load(work.FOLDER / "first.npz").files


class Client(flwr.client.NumPyClient):
    def __init__(self, device):
        self.device = device

    def get_properties(self, config):
        work.load()
        return {}

    def fit(self, parameters, config):
        sent = dict(zip(NAMES, parameters, strict=True))
        weights, examples = work.one_round(self.device, config["round"], sent)
        return [weights[name] for name in NAMES], examples, {}


class TimedAverage(FedAvg):
    def __init__(self):
        super().__init__(
            fraction_evaluate=0,
            min_fit_clients=work.CASE["devices"],
            min_available_clients=work.CASE["devices"],
            initial_parameters=ndarrays_to_parameters(list(work.first_weights().values())),
            on_fit_config_fn=lambda number: {"round": number},
            accept_failures=False,
        )

    def evaluate(self, server_round, parameters):
        work.note_round(
            server_round, lambda: dict(zip(NAMES, parameters_to_ndarrays(parameters), strict=True))
        )


class WarmAverage(TimedAverage):
    """Before the first round it waits for all clients, notes the time, and has them load torch."""

    def initialize_parameters(self, client_manager):
        client_manager.wait_for(work.CASE["devices"])
        work.note_time()
        clients, asking = client_manager.all().values(), GetPropertiesIns({})
        with ThreadPoolExecutor(len(clients)) as threads:
            list(threads.map(lambda each: each.get_properties(asking, None, 0), clients))
        return super().initialize_parameters(client_manager)


if __name__ == "__main__":
    if sys.argv[2:]:
        client = Client(int(sys.argv[2])).to_client()
        flwr.client.start_client(server_address=sys.argv[1], client=client)
    else:
        config = flwr.server.ServerConfig(work.CASE["rounds"])
        flwr.server.start_server(server_address=sys.argv[1], config=config, strategy=WarmAverage())
