"""Counts of records in words."""


def counted(count: int, things: str = "records") -> str:
    """A count with its noun, which is given in the plural: "1 record", "1,200 records"."""
    if count != 1:
        return f"{count:,} {things}"
    return f"1 {things.removesuffix('es' if things.endswith('sses') else 's')}"
