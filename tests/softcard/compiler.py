"""Makes NVRTC yield PTX, cached, to a caller that asks it directly for machine code.

CuPy's own route needs none of this: it is told to ask for PTX, and it has a cache.
"""

import re
from pathlib import Path
from types import ModuleType

from .cache import cached, digest

_REAL_ARCHITECTURE = re.compile(r"^(-arch|--gpu-architecture)=sm_")


def install(nvrtc: ModuleType) -> None:
    create_program = nvrtc.createProgram
    compile_program = nvrtc.compileProgram
    destroy_program = nvrtc.destroyProgram
    sources: dict[int, str] = {}
    results: dict[int, Path] = {}

    def create(src, name, headers, include_names):
        program = create_program(src, name, headers, include_names)
        sources[program] = repr((src, headers, include_names))
        return program

    def compile_to_ptx(prog, options):
        virtual = [_REAL_ARCHITECTURE.sub(r"\1=compute_", option) for option in options]
        if virtual == list(options):
            compile_program(prog, options)
            return

        def make(path: Path) -> None:
            compile_program(prog, virtual)
            path.write_bytes(nvrtc.getPTX(prog))

        key = digest(sources[prog], repr(nvrtc.getVersion()), *virtual)
        results[prog] = cached(f"ptx/{key}.ptx", make)

    def destroy(prog):
        sources.pop(prog, None)
        results.pop(prog, None)
        destroy_program(prog)

    nvrtc.createProgram = create
    nvrtc.compileProgram = compile_to_ptx
    nvrtc.destroyProgram = destroy
    nvrtc.getCUBIN = lambda prog: results[prog].read_bytes()
