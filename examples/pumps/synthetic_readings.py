"""Prints synthetic readings of five pumping stations, each with a few hundred of its own."""

import random

chance = random.Random(0)
print("Device,Hour,Flow (m3/h),Head (m),Water temperature,Power (kW)")
for station in range(1, 6):
    for hour in range(300):
        flow, head, warmth = chance.uniform(20, 120), chance.uniform(10, 60), chance.gauss(12, 4)
        efficiency = 0.8 - ((flow - 80) / 110) ** 2 + warmth / 1000
        power = flow * head / 367 / efficiency * chance.gauss(1, 0.02)
        print(f"station-{station},{hour},{flow:.1f},{head:.1f},{warmth:.1f},{power:.2f}")
