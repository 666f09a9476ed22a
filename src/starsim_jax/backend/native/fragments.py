"""Compiling a kernel's parts only once.

Numba optimises each function, and makes machine code for it, with all that it calls linked in. So the deepest are
compiled again for every caller above them. Only a kernel is ever called from outside, so its parts can skip that.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


def _relinked(module: Any, linkage: Linkage) -> Any:
    for function in module.functions:
        if not function.is_declaration and function.linkage in (Linkage.external, Linkage.linkonce_odr):
            function.linkage = linkage
    return module


class _Fragment(JITCodeLibrary):
    def finalize(self) -> None:
        """Set the code aside for the kernel, and leave the optimiser nothing that it must keep."""
        self.own, self.called = _relinked(self._final_module.clone(), Linkage.linkonce_odr), self._linking_libraries
        self._linking_libraries: list[Any] = []
        _relinked(self._final_module, Linkage.internal)
        super().finalize()

    def _get_module_for_linking(self) -> Any:
        """With all that it calls. Each is linked after its callers, as what nothing calls yet would be left out."""
        self._ensure_finalized()
        order: dict[Any, None] = {}

        def visit(library: Any) -> None:
            if library not in order:
                for called in library.called if isinstance(library, _Fragment) else ():
                    visit(called)
                order[library] = None

        visit(self)
        module = self.own.clone()
        for library in list(order)[-2::-1]:
            module.link_in(library.own if isinstance(library, _Fragment) else library._get_module_for_linking(), True)
        return module


class _CalledFragment(_Fragment):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and not function.linkage:
                function.attributes.add("noinline")
        super().add_ir_module(module)


class FragmentCompiler(Compiler):
    kind = _Fragment

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.kind(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class CalledCompiler(FragmentCompiler):
    kind = _CalledFragment
