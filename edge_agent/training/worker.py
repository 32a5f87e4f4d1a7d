"""Does the agent's slow work, one chore at a time, apart from the rules that keep it connected."""

from collections.abc import Callable
from functools import partial

from edge_agent.rules import Chore, Done, Rest, Serving
from edge_agent.serving.releases import Installed, stored_release
from edge_agent.training.orders import Trains, reason_for
from edge_agent.training.trainer import Workplace, try_release
from nightfleet_core.protocol import messages as m


class Worker:
    def __init__(
        self,
        place: Workplace,
        training: Trains,
        publish: Callable[[str, Installed | None], None] = lambda job, installed: None,
        check: Callable[[m.Serve], None] | None = None,
    ) -> None:
        """`publish` is given each job's model when it starts to be served, and None at its end."""
        self._place = place
        self._training = training
        self._publish = publish
        self._check = check or partial(try_release, place)

    def do(self, chore: Chore) -> Done:
        match chore:
            case m.Serve() | m.Withdraw():
                return self._change_release(chore)
            case Rest():
                self._training.rest()
                return None
            case _:
                return self._training.do(chore)

    def _change_release(self, order: m.Serve | m.Withdraw) -> Serving:
        store = self._place.store
        try:
            if isinstance(order, m.Withdraw):
                store.withdraw(order.job)
                self._publish(order.job, None)
                return Serving(order.job, None)
            self._check(order)
            installed = stored_release(order, self._place.blobs, store)
            self._place.blobs.flush(order.blobs())
            store.serve(order, installed.served.private)
            self._publish(order.job, installed)
        except Exception as error:
            return Serving(order.job, getattr(order, "release", None), reason_for(error))
        return Serving(order.job, order.release)
