"""What the command line, the API and the pages may all do. Each is written to the audit log."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from coordinator.home import audit
from coordinator.home.folder import Home
from coordinator.jobs import jobs
from coordinator.members import confirmation, invites, members
from coordinator.records import Job, Night
from nightfleet_core.storage.database import transaction

SAME_TAP_SECONDS = 60.0


@dataclass(frozen=True)
class Rollback:
    """The release that is current after a rollback, and the devices that it has no model for."""

    release: int
    without_model: list[str]

    def in_words(self) -> str:
        words = f"Devices go back to release {self.release}, and the next night starts from it."
        if not self.without_model:
            return words
        return (
            f"{words} These had no model in that release, and serve none until the next night "
            f"gives them one: {', '.join(self.without_model)}."
        )


@dataclass(frozen=True)
class Actions:
    """What an operator can do from both the command line and the dashboard, each act audited."""

    home: Home
    who: str | None = None  # else whoever runs this command

    def invite(
        self,
        name: str,
        count: int | None = None,
        days: int = invites.VALID_DAYS,
        tags: Iterable[str] = (),
        *,
        replace: bool = False,
    ) -> str:
        made = invites.invite(
            self.home, name, time.time(), count=count, days=days, tags=tags, replace=replace
        )
        action = "invited a replacement for" if replace else "invited"
        self._record(action, f"{count} of {name}" if count else name)
        return made.as_text()

    def revoke(self, name: str, *, keep_invite: bool = False) -> list[str]:
        """Names the batch invite that was withdrawn with the device."""
        store = self.home.store()
        withdrawn = members.revoke(store, name, keep_invite=keep_invite)
        members.list_revoked(self.home, store, self.who or audit.shell_user())
        self._record("revoked", name)
        for batch in withdrawn:
            self._record("withdrew invite", batch)
        return withdrawn

    def withdraw(self, invite: str) -> None:
        invites.withdraw(self.home.store(), invite)
        self._record("withdrew invite", invite)

    def tag(self, device: str, tags: Sequence[str]) -> None:
        members.tag(self.home.store(), device, tags)
        self._record("tagged", f"{device}: {', '.join(tags) or 'no tags'}")

    def confirm(self, device: str) -> None:
        confirmation.confirm(self.home, confirmation.Unconfirmed([device], [], []), self.who)

    def save_job(self, job: Job, *, replace: bool = False, is_edit: bool = False) -> None:
        jobs.add(self.home.store(), job, replace=replace or is_edit)
        fields = job.model_dump_json(exclude_defaults=True, exclude={"scheduled_since"})
        self._record("edited job" if is_edit else "added job", fields)

    def remove_job(self, job: str) -> None:
        jobs.remove(self.home.store(), job)
        self._record("removed job", job)

    def run(self, job: str) -> Night:
        store = self.home.store()
        night = store.add_night(store.job(job))
        assert night is not None
        self._record("started night", f"{job}, {night.name}")
        return night

    def run_once(self, job: str, after: int) -> Night:
        """The job's open night, or else a new one. `after` is the newest that the asker knew of.

        A night can fail between two taps, so one that has only just ended counts too.
        """
        store = self.home.store()
        with transaction(store.db):
            chosen = store.job(job)
            if number := store.newest_night(chosen.name):
                newest = store.night(number)
                has_just_ended = time.time() < (newest.ended_at or 0) + SAME_TAP_SECONDS
                if not newest.is_over or (number > after and has_just_ended):
                    return newest
            night = store.add_night(chosen)
        assert night is not None
        self._record("started night", f"{job}, {night.name}")
        return night

    def cancel(self, job: str, number: int | None = None) -> list[Night]:
        nights = jobs.cancel(self.home.store(), job, number)
        for night in nights:
            self._record("cancelled night", f"{job}, {night.name}")
        return nights

    def set_paused(self, job: str, paused: bool) -> Job:
        changed = jobs.set_paused(self.home.store(), job, paused)
        self._record("paused job" if paused else "resumed job", job)
        return changed

    def roll_back(self, job: str, current: int | None = None) -> Rollback:
        store = self.home.store()
        release = jobs.roll_back(store, job, current)
        self._record("rolled back", f"{job} to release {release.number}")
        without_model = [
            device.name
            for device in store.devices()
            if device.hello is not None
            and device.hello.serving.get(release.job, 0) > release.number
            and release.lineup.of(device.name) is None
        ]
        return Rollback(release.number, without_model)

    def _record(self, action: str, subject: str) -> None:
        audit.record(self.home.folder, action, subject, self.who)
