"""How the device stands, and what it tells its owner and its operator of that."""
