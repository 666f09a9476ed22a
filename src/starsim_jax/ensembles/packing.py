"""Sims as bytes for another process. Declarations travel; what was traced or compiled from them cannot."""

import copyreg
import importlib
import io
import pickle
import sys
import types
from typing import Any

import cloudpickle

from ..errors import CapabilityError
from ..model.reads import PACKAGE, is_users

_MADE_BY_INIT = ("_lowered", "_model", "_results", "_run", "solver")


def _constant(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, sim_type: type) -> None:
        super().__init__(file)
        self.sim_type, self.by_value = sim_type, list[types.ModuleType]()
        # `ss.dead` and its like are known by identity, so each must arrive as the worker's own.
        self.constants = {
            id(value): (module, name)
            for module, contents in list(sys.modules.items())
            if module.startswith(f"{PACKAGE}.model.")
            for name, value in vars(contents).items()
            if type(value).__module__.startswith(f"{PACKAGE}.")
        }

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.constants:
            return _constant, self.constants[id(value)]
        if isinstance(value, self.sim_type):
            return copyreg.__newobj__, (type(value),), vars(value) | dict.fromkeys(_MADE_BY_INIT)  # type: ignore[attr-defined]
        if isinstance(value, types.ModuleType):
            self._send_by_value(value.__name__)
        elif isinstance(value, type | types.FunctionType):
            self._send_by_value(value.__module__)
        return super().reducer_override(value)

    def _send_by_value(self, module: str) -> None:
        """A worker may lack the user's module. If it imported it, it would make other states than the sim's."""
        if module in sys.modules and is_users(module) and module not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[module])
            self.by_value.append(sys.modules[module])


def packed(contents: Any, sim_type: type) -> bytes:
    """`pickle.loads` gives the contents back, with each sim as it was before `init()`."""
    packer = _Packer(file := io.BytesIO(), sim_type)
    try:
        packer.dump(contents)
    except (TypeError, pickle.PicklingError) as error:
        raise CapabilityError(
            f"The sim or keep= cannot be sent to the executor's workers: {error}. Make such things inside the "
            "function that uses them, or use a ThreadPoolExecutor."
        ) from error
    finally:
        for module in packer.by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()
