"""The way of an order through a device, once the agent's rules have taken it.

1. `process` hands it to the night's own process. A simulation skips this step.
   That process comes from the `fork_server`, and shares what `preloading` has loaded.
2. `trainer` carries it out with what the `workplace` lends, and builds `tonight` once a night.
   For a model with a frozen first part, that includes the missing `features`.
3. `round` trains by the job's method, or `scoring` measures a candidate on held-out records.
4. Either may pause for the other devices' summaries, which `exchanging` sends and receives.
5. The result leaves in the reply, or stays in `held_sum` until a secure sum takes it in.
"""
