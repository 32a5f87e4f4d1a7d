"""The coordinator's rules: state machines with no clock, socket or database.

A message or a tick goes in. What to store and what to send comes out, in `Effects`.
"""
