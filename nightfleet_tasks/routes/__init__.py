"""Which way and when to go, from a network and the forecasts of the traffic task.

`links.py` and `gtfs` read a `network.py`. `conditions.py` turns forecasts into costs, `search.py`
finds one journey, `planning.py` weighs several, and `answers.py` puts them into words.
"""
