"""FedAvg in which every device counts the same, however many examples it has."""

from nightfleet import ArrayCombiner, FedAvg


class UnweightedMean(ArrayCombiner):
    def combine(self, previous, updates):
        combined = {}
        for name, before in previous.items():
            change = sum(update.weights[name] - before for update in updates)
            voters = sum(update.kept[name] for update in updates)
            combined[name] = before + change / voters.clip(min=1)
        return combined


class OneVote(FedAvg):
    combiner = UnweightedMean
