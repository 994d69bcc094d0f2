"""The compile cache, on a tiny function. Each run is a process, as damaged machine code can crash one."""

import os
import shutil
import subprocess
import sys

import pytest

SCRIPT = """
from fleetfit.engines.caching import compile_cached

def shifted(x):
    return x + 0x1234_5678

print(compile_cached(shifted, ["int64(int64)"], "a shift")(1))
"""
SHIFT = 0x1234_5678


def flipped(content):
    """A bit of a type's name in the index. In machine code, one that would load and give a wrong answer."""
    constant = SHIFT.to_bytes(4, "little")
    at = content.index(constant if constant in content else b"int64")
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGES = {
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: b"garbage" * 50,
    "flipped": flipped,
}


def compiles(script, cache):
    """Whether a run had to compile. Its answer must be right either way."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    run = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stdout.strip()) == (0, str(SHIFT + 1)), run.stderr
    return "compiling a shift" in run.stderr


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """With an intact cache beside it."""
    path = tmp_path_factory.mktemp("caching") / "script.py"
    path.write_text(SCRIPT)
    assert compiles(path, path.with_name("cache"))
    return path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_is_compiled_again_and_only_once(script, tmp_path, suffix, damage):
    cache = shutil.copytree(script.with_name("cache"), tmp_path / "cache")
    (file,) = cache.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert compiles(script, cache)
    assert not compiles(script, cache)
