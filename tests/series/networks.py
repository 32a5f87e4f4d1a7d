"""Networks as a user would write them."""

from torch import nn


def autoencoder(sensors, steps, outputs):
    size = sensors * steps
    layers = nn.Linear(size, 16), nn.Tanh(), nn.Dropout(0.05), nn.Linear(16, size)
    return nn.Sequential(nn.Flatten(), *layers, nn.Unflatten(1, (sensors, steps)))


def too_wide(sensors, steps, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(sensors * steps, outputs + 1))
