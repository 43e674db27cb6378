"""Spare the command the imports that Beam and SciPy make and a run never uses. The library leaves them be."""

import importlib
import sys
from types import ModuleType
from typing import Any

_ONLY_RE_EXPORTED = ("apache_beam.io.gcp.bigquery", "apache_beam.io.mongodbio")
_SELDOM_USED = ("httplib2", "numpy.f2py")
"""Add none that is entered by a submodule: Python would load that submodule twice."""


class _Deferred(ModuleType):
    """Imports the real module when first used. `importlib.util.LazyLoader` would at each `import` of it."""

    def __getattr__(self, name: str) -> Any:
        if name == "__file__":  # `inspect` asks every module for it
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            sys.modules.pop(self.__name__, None)
        return getattr(importlib.import_module(self.__name__), name)


def _defer(name: str) -> None:
    package, _, child = name.rpartition(".")
    parent = importlib.import_module(package) if package else None
    if name not in sys.modules:
        sys.modules[name] = _Deferred(name)
        if parent:
            setattr(parent, child, sys.modules[name])


def shorten_imports() -> None:
    """Only for the embedded runner: another may want Beam's connectors."""
    if "apache_beam" not in sys.modules:
        sys.modules.update({name: ModuleType(name) for name in _ONLY_RE_EXPORTED})
        for name in _SELDOM_USED:
            _defer(name)
