"""Prints synthetic door records: forty households, over the last six weeks.

Give a community's name as the argument, and it gets records of its own.
"""

import random
import sys
from datetime import date, datetime, time, timedelta

chance = random.Random(sys.argv[1] if len(sys.argv) > 1 else 0)
print("village_id,household_id,opened_time,opened_location")
for days_ago in range(42, 0, -1):
    midnight = datetime.combine(date.today() - timedelta(days_ago), time())
    for household in range(1, 41):
        usual = (7, 7, 10, 17)[household % 4] + 2 * (midnight.weekday() >= 5)
        moment = midnight + timedelta(seconds=round(3600 * chance.gauss(usual, 0.6)))
        if chance.random() < 0.85:
            print(f"synthetic,{household},{moment},{('north gate', 'garage')[household % 2]}")
