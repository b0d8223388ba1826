"""Every use of a private name of numba."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba.core import caching, cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.np.arrayobj import populate_array

from streamfold.compiled.fingerprint import fingerprint
from streamfold.folders import cache_folder

__all__ = ["NO_RUNTIME", "RoutineCompiler", "cgutils", "enable_cache", "populate_array"]

# Without numba's runtime, compiled code neither allocates nor counts references.
NO_RUNTIME = {"_nrt": False, "no_cfunc_wrapper": True}


def enable_cache(dispatcher: Any) -> None:
    """Keep a kernel's machine code on disk, in a file that is named after its fingerprint."""
    dispatcher._cache = _KernelCache(dispatcher.py_func)


class _Locator(caching.UserProvidedCacheLocator):  # type: ignore[misc]
    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> "_Locator":
        return cls(function, source)

    def get_cache_path(self) -> str:
        return str(cache_folder() / "kernels")

    def get_source_stamp(self) -> None:
        return None


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Storage

    def _index_key(self, signature: Any, codegen: Any) -> str:
        # Callees may be defined below the kernel, so this waits until the first call.
        key = fingerprint(self._py_func, signature, repr(codegen.magic_tuple()))
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, key, source_stamp=None)
        return key


class _UnoptimisedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Holds a routine's code, which only the calling kernel optimises and turns into machine code.

    numba would do both for each routine too. Skipping that saves a third of a tree's compile time.
    """

    def _optimize_functions(self, module: Any) -> None:
        # A little tidying now is less to optimise in every place where the routine is merged.
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        tuning = llvm.create_pipeline_tuning_options()
        passes.run(module, llvm.create_pass_builder(self._codegen._tm, tuning))

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class RoutineCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _UnoptimisedLibrary(
            self.state.targetctx.codegen(), function.__qualname__
        )
        result = super().compile_extra(function)
        # numba finds a function's code by its entry point: any built-in method of its own will do.
        result = result._replace(entry_point=object().__sizeof__)
        result.target_context.insert_user_function(
            result.entry_point, result.fndesc, [result.library]
        )
        return result
