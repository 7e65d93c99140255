"""Find a scenario by name or path, and validate it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from rabbitsim.errors import InputError, shown, suggestion
from rabbitsim.files.document import Document
from rabbitsim.files.yaml import read_yaml
from rabbitsim.scenario.model import Scenario
from rabbitsim.scenario.overrides import apply_overrides

ScenarioSource = str | os.PathLike[str] | Mapping[str, Any] | Scenario


def bundled() -> dict[str, Path]:
    """The file of each bundled scenario, by name."""
    folder = Path(str(files("rabbitsim.scenarios")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_scenario(source: ScenarioSource, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """The scenario with a bundled name, at a path, or in a mapping, with `overrides` applied by dotted path."""
    if isinstance(source, Scenario):
        return source.overridden(overrides) if overrides else source
    if isinstance(source, Mapping):
        document, folder = Document(dict(source), "scenario"), Path.cwd()
    else:
        path = _find(source)
        document, folder = read_yaml(path), path.absolute().parent
        if isinstance(document.data, dict):
            document = replace(document, data={"name": path.stem} | document.data)
    return Scenario.from_document(apply_overrides(document, overrides or {}), folder)


def _find(source: object) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{shown(source)} is not a scenario; give a bundled name, a path or a mapping")
    name, shipped = str(os.fspath(source)), bundled()
    # A folder of results often has the name of the scenario that made it.
    if name in shipped and not os.path.isfile(name):
        return shipped[name]
    if os.path.exists(name):
        return Path(name)
    nearby = (
        [str(path) for path in Path(name).parent.glob("*.y*ml")] if os.path.isdir(Path(name).parent) else []
    )
    raise InputError(f"{name}: no such file or bundled scenario. {suggestion(name, [*nearby, *shipped])}")
