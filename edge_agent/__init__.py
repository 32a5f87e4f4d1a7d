"""The program on a device: it keeps records, trains by night and serves by day."""
