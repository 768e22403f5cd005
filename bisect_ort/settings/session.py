"""From the settings to the processes and the session that they describe."""

from pathlib import Path

from bisect_ort.errors import BadInputError
from bisect_ort.runtime.providers import CPU, choose_provider
from bisect_ort.runtime.runtimes import Runtimes
from bisect_ort.runtime.target import Target
from bisect_ort.settings.options import Options


def runtimes_for(options: Options, scratch: Path) -> Runtimes:
    return Runtimes(scratch, options.python, options.reference, options.reference_python)


def choose_target(options: Options, runtimes: Runtimes) -> Target:
    info = runtimes.target.info()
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
