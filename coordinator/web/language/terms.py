"""The fixed words that reach a page as values: states, kinds, roles and the audit log's acts."""

from coordinator.web.language.catalogues import marked, translated

TERMS = (
    # Of nights and releases
    *(marked("waiting"), marked("survey"), marked("compiling"), marked("training")),
    *(marked("scoring"), marked("trial"), marked("released"), marked("held"), marked("failed")),
    *(marked("cancelled"), marked("rolled back"), marked("paused"), marked("left")),
    *(marked("current"), marked("old"), marked("withdrawn")),
    # Of devices
    *(marked("connected"), marked("away"), marked("never ran"), marked("gone"), marked("silent")),
    *(marked("stale"), marked("unconfirmed"), marked("sat out"), marked("notice")),
    *(marked("memory"), marked("window"), marked("deadline"), marked("uplink"), marked("latency")),
    *(marked("missed deadlines"), marked("residents"), marked("stations"), marked("events")),
    *(marked("allowance"), marked("images"), marked("readings"), marked("rows")),
    *(marked("classes"), marked("machines"), marked("registered"), marked("links")),
    # Of jobs and accounts
    *(marked("secure"), marked("mean"), marked("clipped"), marked("trimmed"), marked("median")),
    *(marked("admin"), marked("read-only")),
    # Of the audit log
    *(marked("invited"), marked("invited a replacement for"), marked("withdrew invite")),
    *(marked("enrolled"), marked("tagged"), marked("revoked"), marked("replaced device")),
    *(marked("added job"), marked("edited job"), marked("removed job"), marked("paused job")),
    *(marked("resumed job"), marked("started night"), marked("cancelled night")),
    *(marked("logged in"), marked("logged out"), marked("gave a wrong password")),
    *(marked("added operator"), marked("replaced operator"), marked("removed operator")),
    *(marked("added token"), marked("replaced token"), marked("removed token")),
    *(marked("confirmed device"), marked("confirmed operator"), marked("confirmed token")),
    *(marked("restored"), marked("diagnosed"), marked("changed webhook")),
    *(marked("announced a move"), marked("moved the coordinator")),
    marked("replaced the authority's key"),
)


def term(word: str) -> str:
    """In the visitor's language. A word of a user's own task stays as it is."""
    return translated(word) if word in TERMS else word
