"""The clustered methods that MSCFL is compared with."""
