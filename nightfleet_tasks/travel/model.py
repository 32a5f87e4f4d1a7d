"""The travel model: an LSTM over recent days and a dense layer, which correct a resident's habit.

Each head adds its output to the logarithm of a simple rule and starts at zero, so an untrained
model already answers as the rules do. That keeps a small or new community at their level.
`features.py` makes the inputs.

Inside the model the batch is the last axis, since onnxruntime is slow on rows of only six slots.
"""

import torch
from torch import Tensor, nn

from export.model import Model, Tensors
from nightfleet_core.models.graphs import Layer, Port

TINY = 1e-6  # keeps the logarithm of an empty share finite
_HABIT_WEIGHT = 0.7  # below 1, since habit is surer of itself than it should be
_CLUES = 10  # see `_clues`
# How fast trust in the clues is learned: its few shared weights may outrun the many that vary it.
_SHARED_PACE, _VARYING_PACE = 3.0, 0.3
_PLACE_FEATURES = 5


class TravelModel(Model):
    """Predicts a resident's next day from their past days and their habits."""

    def __init__(
        self, slots: int, days: int, places: int, memory: int, width: int, plain: bool, side: float
    ) -> None:
        """`side` is the weight in the loss of each head but the first trip's slot."""
        super().__init__()
        self.plain, self.side = plain, side
        self.inputs, self.targets, self.outputs = ports(slots, days, places)
        beside = 10 if plain else 10 + 8 + 6 * (slots + 1) + 24 + (slots + 2) + 3 + 3 * slots
        self.lstm = _Lstm(25, memory)
        self.from_memory = _Dense(memory, width, bias=False)
        self.from_features = _Dense(beside, width)
        self.slot_head = _silent(width, slots)
        self.chance_head = _silent(width, 1)
        self.trips_head = _silent(width, slots)
        self.place_layer = _Dense(_PLACE_FEATURES + 1, 8)
        self.place_head = _silent(8, 1)
        if not plain:
            self.trust = nn.Parameter(torch.zeros(_CLUES))
            self.trust_head = _silent(width, _CLUES)
        self.layers = _layers(memory, width, plain)

    def forward(self, inputs: Tensors) -> Tensors:
        memory = self.lstm(inputs["history"]).T
        inputs = {name: inputs[name].movedim(0, -1) for name in self.inputs if name != "history"}
        counts = inputs["histograms"]
        totals = counts.sum(1, keepdim=True)
        shares = (counts + 1 / counts.shape[1]) / (totals + 1)
        features = inputs["profile"] if self.plain else _features(inputs, shares, totals)
        hidden = torch.relu(self.from_memory(memory) + self.from_features(features))

        slot = self.slot_head(hidden)
        if not self.plain:
            trust = _SHARED_PACE * self.trust[:, None] + _VARYING_PACE * self.trust_head(hidden)
            slot = slot + _HABIT_WEIGHT * torch.log(inputs["habit"] + TINY)
            slot = slot + (trust[:, None] * _clues(inputs, shares)).sum(0)
        slot = torch.log_softmax(slot, 0)

        # Someone with no history is seen only on a day out, so no correction is learned for them.
        has_history = totals[0].clamp(max=1)
        usual = inputs["going_out"][2:]
        odds = torch.log((usual + TINY) / (1 - usual + TINY))
        odds = odds + has_history * self.chance_head(hidden)
        chance = torch.sigmoid(odds)

        trips = torch.log(inputs["usual_trips"] + TINY) + self.trips_head(hidden)
        place = self._places(inputs["places"])
        outputs = {
            "slot_probabilities": slot.exp(),
            "chance_of_trip": chance,
            "expected_trips": chance * trips.exp(),
            "place_probabilities": place.exp(),
            "log_slot": slot,
            "log_trips": trips,
            "log_place": place,
        }
        return {name: each.T for name, each in outputs.items()}

    def _places(self, places: Tensor) -> Tensor:
        """One set of weights scores every candidate, so no place has a weight of its own."""
        share = places[:, 0]
        usual = torch.log(share + TINY)
        described = torch.cat([places.transpose(0, 1), usual[None] / 4]).flatten(1)
        scores = usual + self.place_head(torch.relu(self.place_layer(described))).view_as(usual)
        elsewhere = torch.log((1 - share.sum(0, keepdim=True)).clamp(min=1e-3))
        return torch.log_softmax(torch.cat([scores, elsewhere]), 0)

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        chance, trips = outputs["chance_of_trip"].T, outputs["log_trips"].T
        true = {name: batch[name].T for name in self.targets}
        went = true["slot"].sum(0, keepdim=True)
        slot = (true["slot"] * outputs["log_slot"].T).sum()
        place = (true["place"] * outputs["log_place"].T).sum()
        going = true["weight"] * torch.log(went * chance + (1 - went) * (1 - chance) + TINY)
        poisson = went * (trips.exp() - true["trips"] * trips)
        return (self.side * (poisson.sum() - place - going.sum()) - slot) / went.shape[1]


class _Dense(nn.Linear):
    """A dense layer for examples that are columns."""

    def forward(self, columns: Tensor) -> Tensor:
        product = self.weight @ columns
        return product if self.bias is None else product + self.bias[:, None]


class _Lstm(nn.Module):
    """The four gates have an axis of their own, so that a unit is one slice of each weight."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        bound = units**-0.5
        self.from_input = nn.Parameter(torch.empty(4, units, inputs).uniform_(-bound, bound))
        self.from_state = nn.Parameter(torch.empty(4, units, units).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(4, units))

    def forward(self, days: Tensor) -> Tensor:
        feeding, own, bias = map(_in_torch_order, (self.from_input, self.from_state, self.bias))
        start = days.new_zeros(1, days.shape[0], self.bias.shape[1])
        _, state, _ = torch.lstm(
            days,
            (start, start),
            [feeding, own, bias, torch.zeros_like(bias)],
            has_biases=True,
            num_layers=1,
            dropout=0,
            train=self.training,
            bidirectional=False,
            batch_first=True,
        )
        return state[0]


def _in_torch_order(gates: Tensor) -> Tensor:
    """Releases hold the gates in another order than torch's."""
    keep, write, show, new = gates.flatten(0, 1).chunk(4)
    return torch.cat([write, keep, new, show])


def _layers(memory: int, width: int, plain: bool) -> dict[str, Layer]:
    heads = ["slot", "chance", "trips"] + ([] if plain else ["trust"])
    return {
        "lstm": Layer(
            units=memory,
            incoming={"lstm.from_input": 1, "lstm.from_state": 1, "lstm.bias": 1},
            outgoing={"lstm.from_state": 2, "from_memory.weight": 1},
        ),
        "dense": Layer(
            units=width,
            incoming={"from_memory.weight": 0, "from_features.weight": 0, "from_features.bias": 0},
            outgoing={f"{head}_head.weight": 1 for head in heads},
        ),
    }


def _features(inputs: Tensors, shares: Tensor, totals: Tensor) -> Tensor:
    as_given = ("profile", "day", "first_hours", "recency", "going_out", "habit", "community")
    scaled = [shares.flatten(0, 1), torch.log1p(totals[:, 0]) / 3]
    trips = torch.log1p(inputs["usual_trips"])
    return torch.cat([*(inputs[name] for name in as_given), *scaled, trips])


def _clues(inputs: Tensors, shares: Tensor) -> Tensor:
    """Rows of evidence by slot. One trust serves all of a row's slots, so it is learned fast."""
    rules = torch.stack([inputs["habit"], inputs["community"], inputs["usual_trips"]])
    logs = torch.log(torch.cat([shares, rules]) + 0.01)
    return torch.cat([logs, 2 * inputs["recency"][None, :-2]])


def _silent(inputs: int, outputs: int) -> _Dense:
    layer = _Dense(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def ports(slots: int, days: int, places: int) -> tuple[dict[str, Port], ...]:
    """The inputs, the targets and the outputs."""
    targets = {
        "slot": _port("1 at the slot of the first trip; all 0 on a day at home", slots),
        "trips": _port("how many trips began in each slot", slots),
        "place": _port("1 at the first trip's place among `places`, or last", places + 1),
        "weight": _port("how many days this one stands for, in learning who goes out", 1),
    }
    outputs = {
        "slot_probabilities": _port("the slot of the first trip, if there is one", slots),
        "chance_of_trip": _port("the probability of going out at all", 1),
        "expected_trips": _port("the expected number of trips in each slot", slots),
        "place_probabilities": _port(
            "where the first trip goes: each row of `places`, then anywhere else", places + 1
        ),
    }
    return _inputs(slots, days, places), targets, outputs


def _port(meaning: str, *shape: int) -> Port:
    return Port(shape=("batch", *shape), meaning=meaning)


def _inputs(slots: int, days: int, places: int) -> dict[str, Port]:
    return {
        "history": _port(
            "the last recorded days, oldest first: 1 on a workday, then 1 for each hour in which "
            "a trip began",
            days,
            25,
        ),
        "profile": _port(
            "1 if female; 1 if male; 1 if the age is known; age / 100; then the share of workdays "
            "and of rest days with a trip, over the last 182, 30 and 7 recorded days",
            10,
        ),
        "day": _port("the day to predict: 1 on a workday, then 1 at its weekday, from Monday", 8),
        "histograms": _port(
            "first trips by slot in the last 182 recorded days: on all days, on this type of day "
            "and on this weekday; then the same three faded, with a half-life of 14 days",
            6,
            slots,
        ),
        "first_hours": _port("faded first trips by hour, divided by 1 more than their sum", 24),
        "recency": _port(
            "1 at the slot of the latest first trip; then ln(1 + days) / 4 since the latest and "
            "the earliest day out, where the last recorded day is 1 day ago",
            slots + 2,
        ),
        "community": _port(
            "the community's shares of first trips on this type of day, in 28 recorded days", slots
        ),
        "habit": _port(
            "`community`, updated by the three faded histograms in turn: "
            "p = (counts + k * p) / (sum of counts + k), with k 6, 3 and 8",
            slots,
        ),
        "going_out": _port(
            "the community's chance of going out, after each update by the resident's faded days "
            "out among all days, this type of day and this weekday, with k 1, 2 and 4",
            3,
        ),
        "usual_trips": _port(
            "the community's trips by slot on a day out, updated likewise with k 3, 3 and 8", slots
        ),
        "places": _port(
            "a row for each likely place, or zeros: its share of first trips, updated likewise "
            "with k 3, 6 and 12; its unfaded share; its share in the community; 1 if the latest "
            "first trip went there; ln(1 + the resident's days out) / 4",
            places,
            _PLACE_FEATURES,
        ),
    }
