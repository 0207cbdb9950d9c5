"""The wheel and the sdist hold what they should, and the wheel works with NumPy alone."""

import platform
import sys
import sysconfig
import tarfile
import zipfile

import pytest
from install.environments import NUMPY_JOB, ROOT, Environment, build_sdist, run
from native.programs import tool


def sources(folder):
    files = (path for path in (ROOT / folder).rglob("*") if path.is_file() and path.suffix != ".so")
    return {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Made in the development build's folder, so that nothing is compiled again."""
    folder = tmp_path_factory.mktemp("wheel")
    options = ["--wheel", "--no-isolation", "--skip-dependency-check", "-Cbuild-dir=build/{wheel_tag}"]
    run(sys.executable, "-m", "build", *options, "--outdir", folder, ROOT)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def bare(wheel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("bare"))
    environment.install(wheel)
    return environment


def test_the_sdist_holds_what_a_build_reads_and_no_more(tmp_path):
    with tarfile.open(build_sdist(tmp_path)) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    top = {"CMakeLists.txt", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
    assert names == top | sources("native") | sources("src/samebits")
    assert {"native/third_party/dlpack/dlpack.h", "native/third_party/dlpack/LICENSE"} <= names


def test_the_wheel_holds_the_package_its_types_and_its_digests(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {f"src/{name}" for name in archive.namelist() if not name.endswith("/")}
    package = {name for name in names if ".dist-info/" not in name}
    assert package == sources("src/samebits") | {
        f"src/samebits/_core{sysconfig.get_config_var('EXT_SUFFIX')}"
    }
    assert {"py.typed", "_core.pyi", "digests.txt"} <= {name.rpartition("/")[2] for name in names}
    licences = {name.partition(".dist-info/licenses/")[2] for name in names} - {""}
    assert licences == {"LICENSE", "native/third_party/dlpack/LICENSE"}


def test_numpy_alone_is_enough(bare):
    bare.run_the_jobs_that_need_no_extra()


def test_the_import_loads_little_beyond_numpy(bare):
    code = """
import sys, numpy, numpy.typing, hashlib
before = set(sys.modules)
import samebits
print(*{*sys.modules} - before - {*sys.builtin_module_names})
"""
    loaded = {".".join(name.split(".")[:2]) for name in bare.run("python", "-c", code).split()}
    ours = ["_core", "_digest", "_numpy_api", "_ops", "_settings", "_support"]
    assert loaded == {"samebits", *(f"samebits.{name}" for name in ours)}


@pytest.mark.parametrize("name", ["torch", "onnx", "tensorflow"])
def test_a_front_end_says_how_to_get_its_framework(bare, name):
    message = bare.run("python", "-c", f"import samebits.{name}", status=1).splitlines()[-1]
    assert f"install it with: pip install {name}" in message


@pytest.mark.parametrize(
    ("command", "packages"),
    [
        ("demo", "torch"),
        ("run job.py", "torch"),
        ("check owner/model days.npy", "torch transformers"),
        ("check model.keras days.npy", "tensorflow"),
        ("check model.onnx", "onnx"),
        ("snoop job.py:features days.csv", "pandas pyarrow openpyxl"),
        ("ledger record days.csv --db days.ledger --key date", "pandas pyarrow openpyxl"),
    ],
)
def test_a_command_says_in_one_line_what_to_install(bare, command, packages):
    (bare.folder / "job.py").write_text("def features(days):\n    return days\n")
    (bare.folder / "days.csv").write_text("date,price\n2024-01-02,1.5\n2024-01-03,2.5\n")
    (bare.folder / "model.keras").touch()
    (bare.folder / "model.onnx").touch()
    [message] = bare.run("samebits", *command.split(), status=2).splitlines()
    assert f"install it with: pip install {packages}" in message


@pytest.fixture
def old_python(bare):
    """Nehalem has no AVX of any kind, and is the oldest CPU that NumPy's wheels run on."""
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 Python")
    return tool("qemu-x86_64"), "-cpu", "Nehalem", bare.bin / "python"


def test_an_old_cpu_gives_the_same_bits(bare, old_python):
    isa, digest = bare.run(*old_python, "-c", NUMPY_JOB).split()
    assert (isa, digest) == ("scalar", bare.run("python", "-c", NUMPY_JOB).split()[1])


@pytest.mark.slow
def test_an_old_cpu_passes_the_selftest(bare, old_python):
    output = bare.run(*old_python, "-m", "samebits", "selftest")
    assert "on scalar, with" in output
    assert "cases match" in output
