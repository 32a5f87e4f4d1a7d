"""FedSTGD: owners forecast together, by exchanging summaries inside each step."""
