"""Names the class of each labelled image that arrives after a release, and scores that."""

from datetime import date

from sqlite_utils import Database

from nightfleet_core.day.scores import KEPT_DAYS, Score, maker_id, put_scores
from nightfleet_core.day.tables import keep_note, noted
from nightfleet_core.models.served import Served
from nightfleet_core.records.arrivals import with_arrival
from nightfleet_core.values import Value
from nightfleet_tasks.vision.records.store import LABELS, one_image
from nightfleet_tasks.vision.serving.answers import probabilities_of
from nightfleet_tasks.vision.training.terms import VisionTerms

MOST_A_DAY = 1000  # a larger import is sampled, since each image costs an answer
_AT_ONCE = 16
_ARRIVED = with_arrival(LABELS)
_UNMET = "first >= ? AND day NOTNULL AND key NOT IN (SELECT key FROM guesses)"


class Keeping(Value):
    """The maker in service, and the first import that may bring images which it has not seen."""

    maker: int
    since: int
    rule: str  # the commonest class when it came


def keep_score(db: Database, served: Served) -> bool:
    keeping, maker = noted(db, Keeping), maker_id(db, served)
    if keeping is None or keeping.maker != maker:
        keep_note(db, keeping := _begin(db, maker))
    # Keys are hashes, so the first of them are a fair sample.
    new = db.execute(
        f"""SELECT key, day FROM {_ARRIVED} WHERE {_UNMET} AND day NOT IN (
            SELECT day FROM guesses WHERE maker = ? GROUP BY day HAVING count(*) >= {MOST_A_DAY})
        ORDER BY key LIMIT {_AT_ONCE}""",
        [keeping.since, maker],
    ).fetchall()
    for key, day in new:
        row = [key, day, maker, _guess(db, served, key), keeping.rule]
        db.conn.execute("INSERT INTO guesses VALUES (?, ?, ?, ?, ?)", row)
    if len(new) < _AT_ONCE:
        _drop_old(db, keeping)
        _score(db)
    return len(new) == _AT_ONCE


def _begin(db: Database, maker: int) -> Keeping:
    """A feed's import goes on all day, so the images that it has already are noted as seen."""
    query = """SELECT min(id) FROM _imports
        WHERE time >= (SELECT substr(max(time), 1, 10) FROM _imports)"""
    since = db.execute(query).fetchone()[0] or 0
    db.execute(
        f"INSERT INTO guesses (key, day) SELECT key, day FROM {_ARRIVED} WHERE {_UNMET}", [since]
    )
    commonest = db.execute(
        """SELECT name FROM labels JOIN classes ON id = class
        GROUP BY id ORDER BY count(*) DESC, name LIMIT 1"""
    ).fetchone()
    return Keeping(maker=maker, since=since, rule=commonest[0] if commonest else "")


def _guess(db: Database, served: Served, key: int) -> str:
    [chances] = probabilities_of(served, one_image(db, key))
    return VisionTerms.of(served.terms).classes[int(chances.argmax())]


def _drop_old(db: Database, keeping: Keeping) -> None:
    query = "SELECT DISTINCT day FROM guesses ORDER BY day DESC LIMIT 1 OFFSET ?"
    if last := db.execute(query, [KEPT_DAYS]).fetchone():
        db.execute("DELETE FROM guesses WHERE day <= ?", last)
        [since] = db.execute("SELECT max(first) + 1 FROM _origins WHERE day <= ?", last).fetchone()
        keep_note(db, keeping.with_(since=max(keeping.since, since or 0)))


def _score(db: Database) -> None:
    """All days that are kept, by the labels as they are now. A wrong class is a loss of 1."""
    rows = db.execute(
        """SELECT day, maker, count(*), sum(guess = name), sum(rule = name),
            sum((guess = name) != (rule = name))
        FROM guesses JOIN labels USING (key) JOIN classes ON id = class
        WHERE maker NOTNULL GROUP BY day, maker"""
    )
    days = {
        day: dict[tuple[str, int], Score]()
        for (day,) in db.execute("SELECT DISTINCT day FROM guesses")
    }
    for day, maker, size, right, by_rule, unlike in rows.fetchall():
        days[day]["", maker] = Score(
            choices=size,
            right=right,
            baseline_right=by_rule,
            cases=size,
            loss=size - right,
            baseline_loss=size - by_rule,
            squared_gaps=unlike,
        )
    for day, scores in days.items():
        put_scores(db, date.fromisoformat(day), scores)
