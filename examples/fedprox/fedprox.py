"""FedProx (Li et al., 2020): FedAvg, with each device held near the weights that it was sent."""

from pydantic import Field

from nightfleet import FedAvg, MethodSettings


class FedProxSettings(MethodSettings):
    mu: float = Field(0.01, ge=0, description="how strongly a device is held")


class FedProx(FedAvg):
    settings_type = FedProxSettings

    def adjust_gradients(self, gradients, weights, start):
        """Add the gradient of the proximal term, mu / 2 * |weights - start|^2."""
        mu = self.settings.mu
        return {name: gradients[name] + mu * (weights[name] - start[name]) for name in gradients}
