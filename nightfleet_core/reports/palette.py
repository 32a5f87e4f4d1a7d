"""The colour and shape of each series. A name keeps its look all over a page."""

from collections.abc import Collection, Iterable

from nightfleet_core.reports.markup import Markup, join, percent, tag

_COLOURS = 8  # the classes c0 to c7 of page.css

# One fewer than the colours, so that a colour which comes again has another shape.
_SHAPES = (
    "M-4.2 0a4.2 4.2 0 1 0 8.4 0a4.2 4.2 0 1 0-8.4 0z",  # circle
    "M-3.7-3.7h7.4v7.4h-7.4z",  # square
    "M0-5.2L4.8 3.6H-4.8z",  # triangle
    "M0-5.3L5.3 0 0 5.3-5.3 0z",  # diamond
    "M0 5.2L4.8-3.6H-4.8z",  # triangle, point down
    "M-1.4-5h2.8v3.6H5v2.8H1.4V5h-2.8V1.4H-5v-2.8h3.6z",  # plus
    "M-2.6-4.6L0-2 2.6-4.6l2 2L2 0l2.6 2.6-2 2L0 2-2.6 4.6l-2-2L-2 0-4.6-2.6z",  # cross
)

BLOCK = tag("rect", x=1, y=1, width=12, height=12, rx=2)
STROKE = tag("rect", y=5.5, width=14, height=3, rx=1.5)


class Palette:
    """Gives each series on a page its colour and shape."""

    def __init__(self, charts: Iterable[Collection[str]]) -> None:
        """Takes each chart's names. Only names that never meet may share a look."""
        met: dict[str, list[Collection[str]]] = {}
        for names in charts:
            for name in names:
                met.setdefault(name, []).append(names)
        self._looks: dict[str, int] = {}
        for name, groups in met.items():
            taken = {self._looks.get(other) for group in groups for other in group}
            self._looks[name] = next(look for look in range(len(taken)) if look not in taken)

    def colour(self, name: str) -> str:
        """The CSS classes that colour this series."""
        lap, colour = divmod(self._looks[name], _COLOURS)
        return f"c{colour} pale" if lap % 2 else f"c{colour}"

    def mark(self, name: str, x: float, y: float, tip: str = "", small: bool = False) -> Markup:
        shape = f"#{'dot' if small else 'mark'}{self._looks[name] % len(_SHAPES)}"
        return tag("use", tip and tag("title", tip), href=shape, x=percent(x), y=percent(y))

    def legend(self, names: Iterable[str], swatch: Markup | None = None) -> Markup:
        """Without a swatch, each name shows its mark."""

        def key(name: str) -> Markup:
            shown = swatch or tag("g", self.mark(name, 50, 50), class_="marks")
            return legend_key(name, shown, self.colour(name))

        return join(map(key, names))


def legend_key(name: str, swatch: Markup, classes: str) -> Markup:
    return tag("li", tag("svg", swatch, class_=classes, aria_hidden="true"), tag("span", name))


def shapes() -> Markup:
    """What marks refer to. A page holds it once."""
    paths = (
        tag("path", id=f"{size}{index}", d=outline, transform=transform)
        for size, transform in (("mark", None), ("dot", "scale(.55)"))
        for index, outline in enumerate(_SHAPES)
    )
    return tag("svg", tag("defs", paths), class_="shapes", aria_hidden="true")
