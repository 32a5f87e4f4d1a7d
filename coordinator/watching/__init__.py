"""How the fleet stands, and what needs an operator's attention."""
