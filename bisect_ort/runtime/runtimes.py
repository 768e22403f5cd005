"""The interpreters that one run uses. They start at once, so that their imports overlap with ours."""

import sys
from pathlib import Path

from bisect_ort.errors import BadInputError
from bisect_ort.options import Options
from bisect_ort.runtime.runner import Pool, find_python
from bisect_ort.runtime.target import CPU, Target, choose_provider


class Runtimes:
    def __init__(self, options: Options, scratch: Path) -> None:
        self.scratch = scratch
        self._options = options
        self.target = Pool(find_python(options.python), scratch)
        self.onnx = Pool(sys.executable, scratch, onnx_reference=True)
        self.reference = {"cpu": self.target, "onnx": self.onnx, "none": None}[options.reference]
        if options.reference_python:
            self.reference = Pool(find_python(options.reference_python), scratch)

    def start(self) -> None:
        self.target.start_spares(2)
        if self.reference:
            self.reference.start_spares()

    def choose_target(self) -> Target:
        options, info = self._options, self.target.info()
        provider = choose_provider(options.ep, info.providers, info.version)
        provider_options = dict(options.provider_options)
        if options.device_id is not None and provider != CPU:
            provider_options["device_id"] = str(options.device_id)
        for library in options.custom_ops:
            if not Path(library).is_file():
                raise BadInputError(f"The custom-op library {library} does not exist.")
        return Target(
            provider,
            provider_options,
            dict(options.session_config),
            options.optimization_level,
            tuple(options.disabled_optimizers),
            dict(options.free_dimensions),
            tuple(str(Path(library).absolute()) for library in options.custom_ops),
        )

    def describe_reference(self) -> str | None:
        if self.reference is None:
            return None
        version = self.reference.info().version
        if self.reference is self.onnx:
            return f"onnx.reference {version}"
        return f"the unoptimized CPU provider of ONNX Runtime {version}"

    def close(self) -> None:
        for pool in filter(None, (self.target, self.onnx, self.reference)):
            pool.close()
