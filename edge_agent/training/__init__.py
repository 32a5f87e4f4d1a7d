"""The way of an order: `worker`, `process`, `orders`, and then `round` or `scoring`."""
