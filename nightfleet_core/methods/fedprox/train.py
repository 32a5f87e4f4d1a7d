"""FedProx (Li et al., 2020). The coordinator averages as under FedAvg."""

from pydantic import Field

from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.method import MethodSettings
from nightfleet_core.values import Arrays


class FedProxSettings(MethodSettings):
    """The strength of FedProx's term."""

    mu: float = Field(0.01, ge=0, le=10_000, description="how strongly a device is held")


class FedProx(FedAvg):
    """FedAvg, with each device held near the weights that it was sent."""

    settings_type = FedProxSettings
    settings: FedProxSettings

    def adjust_gradients(self, gradients: Arrays, weights: Arrays, start: Arrays) -> Arrays:
        """Add the gradient of the proximal term, mu / 2 * |weights - start|^2."""
        mu = self.settings.mu
        return {name: gradients[name] + mu * (weights[name] - start[name]) for name in gradients}
