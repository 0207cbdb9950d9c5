"""Compiled kernels on disk."""

import pytest

from samebits._cuda import cache, nvrtc

SOURCE = 'extern "C" __global__ void run(int* x) { *x = 1; }'


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Lists each compilation."""
    monkeypatch.setenv("SAMEBITS_CACHE", str(tmp_path / "kernels"))
    calls, real = [], nvrtc.compile_kernel
    monkeypatch.setattr(
        nvrtc, "compile_kernel", lambda *arguments: calls.append(arguments) or real(*arguments)
    )
    return calls


def test_a_kernel_is_compiled_once(compiled):
    first = cache.image_of(SOURCE, 90)
    assert first.startswith(b"\x7fELF")
    assert cache.image_of(SOURCE, 90) == first
    assert len(compiled) == 1


def test_each_input_of_the_compiler_has_its_own_file(compiled, monkeypatch):
    cache.image_of(SOURCE, 90)
    cache.image_of(SOURCE, 80)
    cache.image_of(SOURCE.replace("1", "2"), 90)
    headers = {**nvrtc.headers(), "math/exp.h": ""}
    for name, value in [
        ("FLAGS", nvrtc.FLAGS[:-1]),
        ("version", lambda: (99, 0)),
        ("headers", lambda: headers),
    ]:
        monkeypatch.setattr(nvrtc, name, value)
        cache.image_of(SOURCE, 90)
    assert len(compiled) == len(list(cache.folder().iterdir())) == 6


DAMAGE = {
    "emptied": lambda content, other: b"",
    "cut short": lambda content, other: content[:-1],
    "one bit": lambda content, other: content[:900] + bytes([content[900] ^ 1]) + content[901:],
    "another kernel's": lambda content, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_replaced(compiled, damage):
    right = cache.image_of(SOURCE, 90)
    (path,) = cache.folder().iterdir()
    cache.image_of(SOURCE, 80)
    (other,) = set(cache.folder().iterdir()) - {path}
    path.write_bytes(DAMAGE[damage](path.read_bytes(), other.read_bytes()))
    assert cache.image_of(SOURCE, 90) == cache.image_of(SOURCE, 90) == right
    assert len(compiled) == 3


def test_a_folder_that_cannot_be_written_costs_only_time(compiled):
    cache.folder().write_text("a file, which even root cannot use as a folder")
    with pytest.warns(UserWarning, match="cannot keep its GPU kernels in .* Set SAMEBITS_CACHE"):
        assert cache.image_of(SOURCE, 90).startswith(b"\x7fELF")


def test_the_default_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("SAMEBITS_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "samebits"


def test_a_compilers_complaint_is_shown(compiled):
    with pytest.raises(RuntimeError, match=r'(?s)could not compile.*"nonsense" is undefined'):
        cache.image_of("int x = nonsense;", 90)
