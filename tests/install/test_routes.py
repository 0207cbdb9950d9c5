"""Each way to install builds from nothing and runs the main jobs, and so does each supported Python."""

import re
import shutil

import pytest
from install.environments import PYTHONS, ROOT, THIS_PYTHON, Environment, build_sdist, find_python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    return build_sdist(tmp_path_factory.mktemp("sdist"))


def build_wheel(environment, sdist):
    environment.run("python", "-m", "pip", "wheel", "--no-deps", sdist)
    [wheel] = environment.folder.glob("*.whl")
    return wheel


def readme_example():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    return next(block for block in blocks if "samebits.torch" in block)


@pytest.mark.parametrize("route", ["wheel", "sdist", "git"])
def test_each_route_runs_the_main_jobs(route, sdist, tmp_path):
    environment = Environment(tmp_path)
    if route == "wheel":
        environment.install(build_wheel(environment, sdist))
    else:
        environment.install(
            sdist if route == "sdist" else f"git+{ROOT.as_uri()}"
        )  # git gives the last commit
    environment.run_the_jobs_that_need_no_extra()

    environment.install("--constraint", ROOT / "requirements/demo.txt", "torch")
    environment.run("python", "-c", readme_example())
    assert "every old prediction kept every bit" in environment.run("samebits", "demo")
    shutil.rmtree(tmp_path / "venv")  # torch can take gigabytes, and pytest keeps its folders


@pytest.mark.parametrize("version", [version for version in PYTHONS if version != THIS_PYTHON])
def test_each_other_python_builds_and_runs_a_wheel(version, sdist, tmp_path):
    environment = Environment(tmp_path, find_python(version))
    environment.install(build_wheel(environment, sdist))
    environment.run_the_jobs_that_need_no_extra()
