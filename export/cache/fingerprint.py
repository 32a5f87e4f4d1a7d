"""A digest of everything that decides what a blueprint compiles to. It builds nothing."""

import ast
import hashlib
import json
import pkgutil
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from nightfleet_core.errors import Refusal
from nightfleet_core.models import costs, graphs
from nightfleet_core.models.graphs import Blueprint

_TOOLS = ("torch", "onnx")


def fingerprint(blueprint: Blueprint) -> str:
    own = [
        *sorted(Path(__file__).parents[1].rglob("*.py")),
        *map(Path, (graphs.__file__, costs.__file__)),
    ]
    sources = [*_sources(_module_of(blueprint)), *(file.read_bytes() for file in own)]
    # Not sorted: the order of a mapping among the arguments may decide the order of the layers.
    described = [
        blueprint.model_dump_json(),
        [_version(tool) for tool in _TOOLS],
        [hashlib.sha256(source).hexdigest() for source in sources],
        list(_digests_of_files(blueprint)),
    ]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]


def _digests_of_files(blueprint: Blueprint) -> Iterator[str]:
    if blueprint.files is None:
        return
    for path in pkgutil.resolve_name(blueprint.files)(**blueprint.arguments):
        try:
            with Path(path).open("rb") as file:
                yield hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise Refusal(
                f"Cannot read {path}, which the model needs: {error.strerror}."
            ) from error


def _version(tool: str) -> str:
    try:
        return metadata.version(tool)
    except metadata.PackageNotFoundError:
        raise Refusal(
            f"Compiling a model needs {tool}, which is not installed; only agents do without it. "
            'In nightfleet\'s folder, run:\n  pip install ".[coordinator]"'
        ) from None


def _module_of(blueprint: Blueprint) -> str:
    module, _, name = blueprint.builder.partition(":")
    if not all(word.isidentifier() for word in [*module.split("."), name]):
        raise Refusal(f'The builder "{blueprint.builder}" must read "package.module:Class".')
    if module == "__main__" or _find(module) is None:
        raise Refusal(
            f'Cannot compile "{blueprint.builder}": there is no module {module}. '
            "Install the package that holds the task's model."
        )
    return module


def _sources(module: str) -> Iterator[bytes]:
    """The module's source, and that of each module of its package that it leads to."""
    package = module.partition(".")[0]
    pending, seen = [module], {module}
    while pending:
        current = pending.pop()
        spec = _find(current)
        if spec is None or not spec.has_location or not Path(str(spec.origin)).is_file():
            continue
        source = Path(str(spec.origin)).read_bytes()
        yield source
        folder = current if spec.submodule_search_locations else current.rpartition(".")[0]
        for name in _imports(source, folder):
            if name not in seen and name.partition(".")[0] == package:
                seen.add(name)
                pending.append(name)


def _imports(source: bytes, package: str) -> list[str]:
    """Every name that may be a module. Those that are not will not be found."""
    names = []
    try:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    except (SyntaxError, ValueError, ImportError):
        pass  # the compiler imports this module, and reports the fault better than we could
    return names


def _find(module: str) -> ModuleSpec | None:
    """Given a dotted name, `find_spec` would run each `__init__.py`, which may import torch."""
    parent, _, name = module.rpartition(".")
    if not parent:
        return find_spec(name)
    above = _find(parent)
    if above is None or above.submodule_search_locations is None:
        return None
    return PathFinder.find_spec(name, list(above.submodule_search_locations))
