"""A device's ties to its site: records in from its sources, and answers and events out.

`feeds.py` follows settings.toml, and gives each source and each destination a worker of its own,
so that no fault stalls another.

In:   `site.py` -> `reception.py` -> the spool on the disk -> `sources.py` -> the task's records
Out:  an event -> `outputs.py` or `reminders.py` -> the outbox -> `senders.py` -> `places.py`
"""
