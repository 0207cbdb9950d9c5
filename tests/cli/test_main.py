import json

import numpy as np
import pytest

import samebits as sb
from samebits._cli import info, main

LAUNCHER = "import sys\nfrom samebits._cli import main\nsys.exit(main())\n"  # as pip writes it


def test_info_tells_the_settings_and_versions(capsys):
    assert main(["info"]) == 0
    rows = {line[:17].strip(): line[17:] for line in capsys.readouterr().out.splitlines()}
    assert rows["instruction set"].startswith(sb.info()["isa"])
    assert (rows["samebits"], rows["numpy"]) == (sb.__version__, np.__version__)


def test_info_follows_the_environment(python):
    result = python("-m", "samebits", "info", "--json", SAMEBITS_ISA="scalar", SAMEBITS_NUM_THREADS="3")
    facts = json.loads(result.stdout)
    assert (result.returncode, facts["isa"], facts["threads"]) == (0, "scalar", 3)


def test_no_framework_is_imported_before_a_command_needs_it(python):
    code = "import sys, samebits._cli; samebits._cli.main(['info']); print(*sys.modules, file=sys.stderr)"
    modules = set(python("-c", code).stderr.split())
    assert "samebits._cli.demo" in modules
    assert not modules & {"torch", "tensorflow", "pandas"}


@pytest.mark.parametrize("command", [("-m", "samebits"), ("bin/samebits",)])
@pytest.mark.parametrize("name", ["SAMEBITS_ISA", "SAMEBITS_NUM_THREADS"])
def test_a_bad_setting_gives_one_line_and_status_2(python, tmp_path, command, name):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/samebits").write_text(LAUNCHER)
    result = python(*command, "info", **{name: "sse9"})
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert result.stderr.startswith(f"samebits: {name}=sse9 ")


@pytest.mark.parametrize("command", [("-m", "app", "samebits"), ("app/__init__.py",)])
def test_another_program_can_catch_a_bad_setting(python, tmp_path, command):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("try: import samebits\nexcept ValueError: print('caught')")
    (tmp_path / "app/__main__.py").touch()
    assert python(*command, SAMEBITS_ISA="sse9").stdout == "caught\n"


@pytest.mark.parametrize("argv", [[], ["nonsense"], ["info", "--nonsense"]])
def test_bad_usage_gives_status_2(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert "usage: samebits" in capsys.readouterr().err


def test_a_crash_is_not_mistaken_for_findings(monkeypatch, capsys):
    monkeypatch.setattr(info, "info", dict)
    assert main(["info"]) == 2
    assert "Traceback" in capsys.readouterr().err


def test_the_demo_says_how_to_get_torch(python):
    result = python("-c", "import sys; sys.modules['torch'] = None\n" + LAUNCHER, "demo")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "pip install torch" in result.stderr
