"""What every floor shares: messages, transport, weights, methods and tables."""
