"""Builds bisect-ort.exe with its folder, and zips that as bisect-ort-windows.zip.

Run it under Windows Python, after `pip install ".[program]"`.
"""

import argparse
import ast
import importlib.metadata
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
MOST_BYTES = 150 * 1000**2
# These are for commands that need Python, or come in through imports that are never reached.
LEFT_OUT = (
    *("distributed", "dask", "uv", "onnxruntime.transformers", "onnxruntime.tools", "onnxruntime.quantization"),
    *("sympy", "scipy", "torch", "PIL", "IPython", "pytest", "hypothesis", "setuptools", "yaml", "tkinter", "sqlite3"),
)
UNUSED_LIBRARY = "_internal/onnxruntime/capi/onnxruntime.dll"  # the Python module has all of ONNX Runtime in itself
DIRECTML = (
    "DirectML.dll: Microsoft's licence terms for DirectML, which are LICENSE.txt of the NuGet package "
    "Microsoft.AI.DirectML"
)


def freeze(out: Path, work: Path) -> None:
    import PyInstaller.__main__

    PyInstaller.__main__.run(
        [
            str(HERE / "program" / "entry.py"),
            *("--name=bisect-ort", "--onedir", "--console", "--noupx", "--noconfirm", "--log-level=WARN"),
            *(f"--distpath={out}", f"--workpath={work}", f"--specpath={work}"),
            f"--additional-hooks-dir={HERE / 'program'}",
            *(f"--exclude-module={name}" for name in LEFT_OUT),
        ]
    )


def bundled_distributions(work: Path) -> list[importlib.metadata.Distribution]:
    """Returns the packages of which PyInstaller has taken a module, and PyInstaller, whose launcher is the exe."""
    modules = ast.literal_eval((work / "bisect-ort" / "PYZ-00.toc").read_text("utf-8"))[1]
    owners = importlib.metadata.packages_distributions()
    names = {name for module, *_ in modules for name in owners.get(module.partition(".")[0], ())}
    return [importlib.metadata.distribution(name) for name in sorted({*names, "pyinstaller"}, key=str.lower)]


def licence_files(distribution: importlib.metadata.Distribution) -> list[Path]:
    starts = ("licen", "copying", "notice", "thirdpartynotices")
    files = (each for each in distribution.files or () if each.name.lower().startswith(starts))
    return [Path(each.locate()) for each in files if each.suffix not in (".py", ".pyc")]


def licences_of_conda_libraries(program: Path) -> dict[str, list[Path]]:
    """Returns the licences of the DLLs that came from conda packages. With any other Python, its own file has those."""
    bundled, found = {each.name.lower() for each in (program / "_internal").glob("*.dll")}, {}
    for record in Path(sys.base_prefix, "conda-meta").glob("*.json"):
        package = json.loads(record.read_bytes())
        if bundled & {Path(name).name.lower() for name in package["files"]}:
            texts = Path(package["extracted_package_dir"], "info", "licenses").rglob("*")
            found[f"{package['name']} {package['version']}"] = [each for each in texts if each.is_file()]
    return found


def write_licences(program: Path, work: Path, of_directml: list[Path]) -> None:
    """Copies the licence of everything in the program into `licences`, and stops if one cannot be found."""
    parts = {f"Python {sys.version.split()[0]}": list(Path(sys.base_prefix).glob("LICENSE*.txt"))}
    parts |= {
        name: files for name, files in licences_of_conda_libraries(program).items() if not name.startswith("python ")
    }
    parts |= {f"{each.name} {each.version}": licence_files(each) for each in bundled_distributions(work)}
    parts |= {"DirectML": of_directml} if of_directml else {}
    if missing := [name for name, files in parts.items() if not files]:
        sys.exit(f"No licence was found for {', '.join(missing)}.")
    for name, files in parts.items():
        (folder := program / "licences" / name.replace(" ", "-")).mkdir(parents=True)
        for number, file in enumerate(files):
            shutil.copyfile(file, folder / (f"{number}-{file.name}" if (folder / file.name).exists() else file.name))
    lines = ["bisect-ort.exe contains these. Each has its licence in a folder here.", "", *parts]
    lines += [] if of_directml else ["", DIRECTML]
    (program / "licences" / "README.txt").write_text("\n".join(lines) + "\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("dist"), help="where the folder and the zip go")
    parser.add_argument(
        "--directml-licence", type=Path, nargs="*", default=[], help="DirectML's own texts, which no wheel has"
    )
    parser.add_argument("--no-zip", action="store_true", help="write only the folder")
    arguments = parser.parse_args()
    if sys.platform != "win32":
        sys.exit("PyInstaller builds only for the system that it runs on. Run this under Windows Python.")
    out = arguments.out.absolute()
    program = out / "bisect-ort"
    with tempfile.TemporaryDirectory() as work:
        freeze(out, Path(work))
        (program / UNUSED_LIBRARY).unlink(missing_ok=True)
        write_licences(program, Path(work), arguments.directml_licence)
    for runtime in program.glob("_internal/ucrtbase.dll"):  # Wine takes it only from here, and Windows has its own
        runtime.replace(program / runtime.name)
    subprocess.run([program / "bisect-ort.exe", "doctor", "--ep", "cpu"], check=True)
    size = sum(each.stat().st_size for each in program.rglob("*"))
    if size > MOST_BYTES:
        sys.exit(f"{program} takes {size / 1e6:.0f} MB, and the limit is {MOST_BYTES / 1e6:.0f}.")
    print(f"{program} takes {size / 1e6:.0f} MB.")
    if not arguments.no_zip:
        print(shutil.make_archive(str(out / "bisect-ort-windows"), "zip", out, program.name))


if __name__ == "__main__":
    main()
