"""Libraries that are slow to import, and that annotations name.

An import under `TYPE_CHECKING` alone would make `inspect.signature` raise `NameError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["pandas"]


class _LazyModule:
    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module_name), name)


if TYPE_CHECKING:
    import pandas
else:
    pandas = _LazyModule("pandas")
