"""Follows settings.toml with a worker for each source and output, and tells what fails."""

import threading
from dataclasses import replace

from edge_agent.home.events import Event
from edge_agent.home.folder import Home
from edge_agent.home.live_settings import Source
from edge_agent.home.queues import Spool
from edge_agent.home.settings import Settings
from edge_agent.serving.api import Predict
from edge_agent.serving.live.home_assistant import HomeAssistant, status_topic
from edge_agent.serving.live.outputs import Outputs
from edge_agent.serving.live.reception import Losses, Reception
from edge_agent.serving.live.site import DROPPED_TOPIC, Message, Session, Site
from edge_agent.serving.live.sources import (
    LOOK_SECONDS,
    FolderSource,
    Questions,
    SourceWorker,
    Surroundings,
    TopicSource,
)
from edge_agent.serving.live.subscriptions import former, widest
from edge_agent.serving.live.workers import Problems
from edge_agent.serving.shelf import Shelf
from nightfleet_core.errors import Refusal
from nightfleet_core.tables.notes import listed
from nightfleet_core.task import Answer

_OWN_TOPICS = ("predict", "answer", "refused", "sensors")


class Feeds:
    """All that the agent takes from its site and gives to it."""

    def __init__(self, home: Home, shelf: Shelf, predict: Predict) -> None:
        self._home, self._shelf, self._file = home, shelf, home.settings()
        self._problems, self._spool = Problems(), Spool(home.folder)
        self._site: Site | None = None
        self._prefix, self._own_topics = "", tuple[str, ...]()
        self._around = Surroundings(
            *(home, self._spool, self._problems, predict),
            *(self._reply, self._check_asking, self._answered),
        )
        self._sources: dict[str, SourceWorker] = {}
        self._reception = Reception(self._spool, self._problems, self._hang_up)
        self._losses = Losses(self._spool, self._problems)
        self._questions = Questions(self._around)
        self._outputs = Outputs(home, shelf, predict, self._problems, lambda: self._site)
        self._home_assistant = HomeAssistant(
            home, shelf, predict, self._outputs.outbox, self._problems, lambda: self._site
        )
        self._stopped = threading.Event()

    @property
    def problems(self) -> dict[str, str]:
        return self._problems.current

    @property
    def notices(self) -> list[str]:
        """The problems, and what may have been lost without anything failing now."""
        return [*self.problems.values(), *self._losses.cautions]

    def start(self) -> None:
        """Events that are announced after this are heard."""
        self._follow_settings()
        self._home.events.listen(self._hear)
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        """What waits is on the disk, or still with the broker."""
        self._stopped.set()
        for worker in (self._reception, self._questions, self._home_assistant):
            worker.stop()
        for source in list(self._sources.values()):
            source.stop()
        self._outputs.stop()
        if self._site is not None:
            self._site.close()

    def _run(self) -> None:
        while not self._stopped.is_set():
            if self._file.refresh():
                self._follow_settings()
            self._look_around()
            self._stopped.wait(LOOK_SECONDS)

    def _follow_settings(self) -> None:
        settings, are_all_known = self._file.current, not self._file.problem
        self._problems.clear()
        with self._problems.noting("Setting up the outputs"):
            self._outputs.follow(settings, are_all_known=are_all_known)
        self._follow_sources(settings.sources)
        topics = {line: its for line, its in self._sources.items() if isinstance(its, TopicSource)}
        self._reception.route_to(topics, are_all_known=are_all_known)
        with self._problems.noting("The site's broker"):
            self._connect(settings)
        self._home_assistant.follow(settings if are_all_known else None)

    def _follow_sources(self, sources: list[Source]) -> None:
        """A source keeps its worker and its line in the spool when its other keys change."""
        before, after = dict(self._sources), dict[str, SourceWorker]()
        for source in sources:
            kind = "topic" if source.topic else f"folder {source.labelled}"
            line = f"{source.task} {source.ask} {kind} {source.topic or source.folder}"
            while line in after:
                line += " again"
            if (worker := before.pop(line, None)) is None:
                around = self._around
                worker = (
                    TopicSource(line, source, around)
                    if source.topic
                    else FolderSource(source, around)
                )
            after[line], worker.source = worker, source
            worker.wake()
        self._sources = after
        for worker in before.values():
            worker.stop()

    def _connect(self, settings: Settings) -> None:
        broker, site = settings.site_broker, self._site
        topics = [each.topic for each in settings.sources if each.topic]
        asking = [f"{broker.prefix}/predict/{to}" for to in ("+", "+/+")] if broker else []
        wanted, status = widest(tuple(topics + asking)), status_topic(self._home, settings)
        session = Session(wanted, status, self._receive, self._connected)
        if site is not None and (site.settings, site.session) != (broker, session):
            site.close()
            self._site = None
        if broker is None:
            has_topics = topics or any(each.topic for each in settings.outputs)
            if has_topics or settings.home_assistant.discovery:
                raise Refusal("settings.toml needs it, but has no [site_broker].")
        elif self._site is None:
            self._prefix = broker.prefix
            self._own_topics = tuple(f"{broker.prefix}/{each}/" for each in _OWN_TOPICS)
            others = former(self._spool, broker.address, wanted)
            if not self._file.problem:  # else a source that is mistyped would lose its messages
                session = replace(session, former_topics=others)
            self._site = Site(self._home, broker, session)
            self._site.start()

    def _look_around(self) -> None:
        noting, site = self._problems.noting, self._site
        with noting("Renewing the outputs"):
            self._outputs.renew_after_forget(self._spool, are_all_known=not self._file.problem)
        with noting("The site's broker"):
            self._connect(self._file.current)  # an authority's file may have been missing
            if site is not None and not site.is_up and site.cause:
                raise Refusal(site.cause)
            if site is not None and site.refused_topics:
                raise Refusal(f"It refuses to send {listed(site.refused_topics)}. Check its rules.")
        with noting("The agent's queues"):
            if site is not None and any(each.topic for each in self._file.current.sources):
                self._losses.look(site.settings.address)
            self._spool.tidy()
            self._outputs.outbox.tidy()
            if self._spool.was_damaged or self._outputs.outbox.was_damaged:
                raise Refusal("One was damaged, and what waited in it is lost. Check the disk.")

    def _hear(self, event: Event) -> None:
        self._home_assistant.refresh(event.task)
        self._outputs.hear(event)

    def _connected(self, is_resumed: bool) -> None:
        self._losses.connected(is_resumed)
        self._outputs.connected(has_forgotten=not is_resumed)
        self._home_assistant.announce_again()

    def _receive(self, message: Message) -> None:
        self._losses.hear(message)
        if message.topic.startswith(asking := self._own_topics[0]):
            self._questions.take(message.topic.removeprefix(asking), message.payload)
        if message.topic.startswith((*self._own_topics, DROPPED_TOPIC)):
            message = message._replace(payload=b"")  # it is only acknowledged, in its turn
        self._reception.take(message)

    def _hang_up(self) -> None:
        if (site := self._site) is not None:
            site.hang_up()

    def _reply(self, topic: str, text: str) -> None:
        if (site := self._site) is not None:
            site.publish(f"{self._prefix}/{topic}", text)

    def _check_asking(self, task: str) -> None:
        is_of_residents = self._shelf.choose(task, None).task.protects  # whom no sensor names
        has_sensors = self._file.current.home_assistant.discovery and not is_of_residents
        if not (has_sensors or self._outputs.senders_for("question", task)):
            raise Refusal(f'Its questions wait, since no output of {task} has on = "question".')

    def _answered(self, source: Source, about: str, key: str, answer: Answer) -> None:
        self._outputs.answered(source.task, about, key, answer)
        self._home_assistant.answered(source, about, answer)
