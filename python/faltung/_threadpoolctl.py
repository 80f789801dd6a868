"""Lets `threadpoolctl.threadpool_limits` govern Faltung, whichever is imported first."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from faltung import _native, _options

_NAME = "threadpoolctl"


def register() -> None:
    """Registers with threadpoolctl now if it is loaded, or else when the program imports it.

    That way `import faltung` need not load it.
    """
    if (module := sys.modules.get(_NAME)) is not None:
        _register_with(module)
    else:
        sys.meta_path.insert(0, _OnImport())


def _register_with(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # Releases before 3.2 cannot register a library.
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "faltung"
        filename_prefixes = ("_native.",)
        check_symbols = ("faltung_python_version",)

        def get_num_threads(self) -> int:
            return _options.process_threads()

        def set_num_threads(self, num_threads: int) -> None:
            # Every `threadpool_limits` block ends by setting the old number again. That must not
            # pin a number that was only detected.
            threads = min(max(num_threads, 1), _options.MAX_THREADS)
            if threads != _options.process_threads():
                _native.forget_configured_threads()
            if threads != _options.process_threads():
                _options.set_num_threads(threads)

        def get_version(self) -> str:
            return _native.__version__

    threadpoolctl.register(Controller)


class _OnImport:
    """An import hook that registers Faltung once the other finders have loaded threadpoolctl."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if fullname != _NAME or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Registering(spec.loader)  # type: ignore[assignment]
        return spec


class _Registering:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _register_with(module)
