"""Imports the user's files, and decides which commit their own imports come from."""

from __future__ import annotations  # an agent's own Python may be older than the harness's

import importlib.metadata
import importlib.util
import json
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname


def import_file(path: Path) -> ModuleType:
    """Import a file in place, with its folder first on the path. It never replaces another module."""
    sys.path.insert(0, str(path.parent))
    taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
    spec = importlib.util.spec_from_file_location(f"{path.stem}_script" if taken else path.stem, path)
    assert spec and spec.loader
    # Dataclasses and pydantic look their module up while it loads.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def relocate(checkout: Path, worktree: Path) -> None:
    """Take from the worktree whatever would be imported from the checkout, however it was installed."""
    environment = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    # An environment inside the checkout holds dependencies, which both commits share.
    shared = [worktree, *(prefix for prefix in environment if prefix.is_relative_to(checkout))]

    def moved(name: str) -> Path | None:
        path = Path(name).resolve()
        if not path.is_relative_to(checkout) or "site-packages" in path.parts:
            return None
        return None if any(map(path.is_relative_to, shared)) else worktree / path.relative_to(checkout)

    class WorktreeFinder:
        """Catches editable installs that use an import hook, and paths that the script adds itself."""

        def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
            spec: ModuleSpec | None = next(filter(None, specs), None)
            if not spec or not spec.has_location or not (twin := moved(str(spec.origin))):
                return spec
            if not twin.exists():
                raise ModuleNotFoundError(f"The base commit has no module named {name!r}", name=name)
            return importlib.util.spec_from_file_location(name, twin)

    sys.path[:] = [str(moved(entry) or entry) for entry in sys.path]
    # `pip install .` left a copy of the candidate's code among the dependencies.
    for distribution in list(importlib.metadata.distributions()):
        origin = urlsplit(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
        if origin.scheme == "file" and (project := moved(url2pathname(origin.path))):
            for package in {file.parts[0] for file in distribution.files or () if file.suffix == ".py"}:
                found = [folder for folder in (project, *project.glob("*/")) if (folder / package).exists()]
                sys.path[:0] = map(str, found[:1])
    sys.meta_path.insert(0, WorktreeFinder())
