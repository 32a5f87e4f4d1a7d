"""FedAdam: FedAvg with Adam on the coordinator."""
