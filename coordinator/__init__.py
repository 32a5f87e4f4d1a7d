"""The program in the cloud: it schedules nights, combines updates and makes releases."""
