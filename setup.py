"""Compile the Cython kernels. Everything else is declared in pyproject.toml."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "cpow": True,
    "binding": False,
    "auto_pickle": False,
}
OPENMP_PROBE = """
#include <omp.h>
int main(void) {
    int threads = 0;
    #pragma omp parallel reduction(+ : threads)
    threads += omp_get_num_threads() > 0;
    return threads == 0;
}
"""


class BuildKernels(build_ext):
    """Optimise for any CPU of this architecture, with OpenMP if the compiler has it."""

    def build_extensions(self) -> None:
        compile_flags, link_flags = self.openmp_flags()
        optimise = ["/O2"] if self.is_msvc else ["-O3", "-g0", "-fno-math-errno", "-fno-wrapv"]
        for extension in self.extensions:
            extension.extra_compile_args = optimise + compile_flags
            extension.extra_link_args = link_flags
        self.parallel = self.parallel or os.cpu_count()
        super().build_extensions()

    @property
    def is_msvc(self) -> bool:
        return self.compiler.compiler_type == "msvc"

    def openmp_flags(self) -> tuple[list[str], list[str]]:
        candidates = [(["/openmp"], [])] if self.is_msvc else [(["-fopenmp"], ["-fopenmp"])]
        if sys.platform == "darwin":
            candidates.append((["-Xpreprocessor", "-fopenmp"], ["-lomp"]))
        for flags in candidates:
            if self.builds_probe(*flags):
                return flags
        self.warn("this compiler has no OpenMP, so the Cython kernels will run on one thread")
        return [], []

    def builds_probe(self, compile_flags: list[str], link_flags: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(OPENMP_PROBE)
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=compile_flags)
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=link_flags)
            except (CompileError, LinkError):
                return False
        return True


kernels = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    )
    for source in sorted(Path("fastlrmr/_kernels").rglob("*.pyx"))
]
setup(
    ext_modules=cythonize(kernels, build_dir="build", compiler_directives=DIRECTIVES),
    cmdclass={"build_ext": BuildKernels},
)
