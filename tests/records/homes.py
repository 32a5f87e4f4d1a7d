"""An agent's home that has joined no fleet, which is all that its records need."""

from edge_agent.home.folder import IDENTITY_FILE, Home, Identity
from firmware_profiles.profile import DEFAULT_PROFILE, find_profile
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.trust import keys


def new_home(folder):
    nowhere = HostPort(host="127.0.0.1", port=1)
    identity = Identity(
        name="east",
        fleet="test",
        coordinator=nowhere,
        broker=nowhere.model_dump(),
        profile=find_profile(DEFAULT_PROFILE),
    )
    folder.mkdir(mode=0o700)
    (folder / IDENTITY_FILE).write_text(identity.model_dump_json())
    home = Home.open(folder)
    keys.save_key(keys.new_key(), home.credentials.key)
    return home
