"""FedAdam (Reddi et al., 2021). Devices train as under FedAvg."""

from pydantic import Field

from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.method import MethodSettings


class FedAdamSettings(MethodSettings):
    """The coordinator's optimiser."""

    server_rate: float = Field(
        0.03, gt=0, le=10, description="about how far a round moves each weight; the paper's eta"
    )
    beta1: float = Field(0.9, ge=0, lt=1, description="how much of the mean change a round keeps")
    beta2: float = Field(0.99, ge=0, lt=1, description="how much of its square a round keeps")
    tau: float = Field(
        0.001, ge=1e-12, le=1000, description="changes well below this move a weight less"
    )


class FedAdam(FedAvg):
    """FedAvg in which the coordinator takes the mean change for a gradient, and steps by Adam."""

    combiner = "nightfleet_core.methods.fedadam.combine:AdamOnTheMean"
    settings_type = FedAdamSettings
    allows_privacy = True
