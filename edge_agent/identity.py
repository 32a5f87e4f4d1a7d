"""Who a device is, and where its fleet is: what `agent join` writes."""

from firmware_profiles.profile import Profile
from nightfleet_core.protocol.addresses import BrokerAddress, Endpoint
from nightfleet_core.values import Value

IDENTITY_FILE = "device.json"


class Identity(Value):
    name: str
    fleet: str
    coordinator: Endpoint
    broker: BrokerAddress
    profile: Profile
