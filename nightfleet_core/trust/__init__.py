"""Keys, TLS and the seal on every packet."""
