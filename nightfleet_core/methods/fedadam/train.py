"""FedAdam (Reddi et al., 2021). Devices train as under FedAvg."""

from pydantic import Field

from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.method import MethodSettings


class FedAdamSettings(MethodSettings):
    """The coordinator's optimiser. The paper's beta1 of 0.9 overshoots in a night of ten rounds."""

    server_rate: float = Field(
        0.02, gt=0, le=10, description="the coordinator's rate of learning, eta in the paper"
    )
    beta1: float = Field(0.5, ge=0, lt=1, description="how much of the mean change a round keeps")
    beta2: float = Field(0.99, ge=0, lt=1, description="how much of its square a round keeps")
    tau: float = Field(
        0.01, ge=1e-12, le=1000, description="changes well below this move a weight less"
    )


class FedAdam(FedAvg):
    """FedAvg in which the coordinator takes the mean change for a gradient, and steps by Adam."""

    combiner = "nightfleet_core.methods.fedadam.combine:AdamOnTheMean"
    settings_type = FedAdamSettings
    allows_privacy = True
