"""`functools.cached_property` as Python 3.12 has it. That of 3.11 lets only one thread at a time work on
a property, whatever the instance, which leaves a core idle.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        def __init__(self, make: Any) -> None:
            self._make, self.__doc__ = make, make.__doc__

        def __get__(self, instance: Any, _: type | None = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._make.__name__, self._make(instance))


__all__ = ["cached_property"]
