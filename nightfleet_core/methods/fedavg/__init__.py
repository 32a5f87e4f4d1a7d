"""FedAvg, and the two baselines that train as it does."""
