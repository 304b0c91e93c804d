"""Installs the last commit as a new user would, outside the checkout, and uses it on bad days too.

    python benchmarks/installing.py [--torch 2.14.1] [TRIAL ...]

It needs Linux, git, a C++ compiler and a package index, and takes some minutes. Only PyTorch's version
is fixed: the rest are the newest that pyproject.toml allows.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
TRAIN = "train --env cartpole --rules cartpole.bc -n 1000"
SWEEP = "sweep --env cartpole --rules none,cartpole.bc --seeds 0 -n 1000 --jobs 1"
REPRODUCE = "reproduce kbdrl-gridworld --quick --jobs 1"
# Root writes to a read-only folder, unless it gives up that power.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)


class Said(NamedTuple):
    result: dict[str, Any]
    notices: str


class User:
    """Someone with an empty home and a new virtual environment."""

    def __init__(self, home: Path, torch: str) -> None:
        self.home, self.bin, self.cache = home, home / "venv/bin", home / ".cache/kbrl"
        subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
        subprocess.run(["git", "clone", "--quiet", ROOT, home / "source"], check=True)
        self.pip("wheel", "--no-deps", "--wheel-dir", home, home / "source")
        (self.wheel,) = home.glob("kbrl-*.whl")
        self.pip("install", "--no-compile", f"torch=={torch}", self.wheel)

    def pip(self, *arguments: object) -> None:
        self.run(self.bin / "pip", *arguments, variables=dict(os.environ))

    def run(self, *command: object, variables: dict[str, str] | None = None) -> tuple[str, str]:
        """In a new empty folder. The caller's own variables could lead back to the checkout."""
        own = {"HOME": str(self.home), "TMPDIR": str(self.home), "PATH": f"{self.bin}:{os.defpath}"}
        done = subprocess.run(
            list(map(str, command)),
            cwd=tempfile.mkdtemp(dir=self.home),
            env=own | (variables or {}),
            capture_output=True,
            text=True,
        )
        expect(done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stderr}")
        return done.stdout, done.stderr

    def kbrl(self, line: str, *before: str, **variables: str) -> Said:
        result, notices = self.run(*before, self.bin / "kbrl", *line.split(), "--json", variables=variables)
        expect("Traceback" not in notices and "Warning" not in notices, notices)
        return Said(json.loads(result), notices)

    def trains(self, *before: str, compiled: bool = True, says: str = "", **variables: str) -> Said:
        said = self.kbrl(TRAIN, *before, **variables)
        expect((said.result["steps"], said.result["compiled"]) == (1000, compiled), said)
        expect(says in said.notices, said)
        return said


def expect(condition: object, evidence: object) -> None:
    if not condition:
        raise RuntimeError(evidence)


def outcome(said: Said) -> list[float]:
    return [said.result[name] for name in ("episodes", "final_return", "best_return")]


def two_cold_starts(user: User) -> str:
    cache = user.home / "contested"
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: user.trains(KBRL_CACHE_DIR=str(cache)), range(2)))
    expect(sum("Compiling" in run.notices for run in runs) == 1, runs)
    expect(outcome(runs[0]) == outcome(runs[1]) and len(list(cache.glob("*.pt2"))) == 1, runs)
    if not user.cache.exists():  # to spare the other trials a compilation
        user.cache.parent.mkdir(exist_ok=True)
        cache.rename(user.cache)
    return "one compiled while the other waited, and both gave the same result"


def three_commands(user: User) -> str:
    user.trains()
    sweep = user.kbrl(SWEEP).result
    expect((sweep["done"], sweep["failed"]) == (2, 0), sweep)
    (study,) = user.kbrl(REPRODUCE).result["experiments"].values()
    expect(study["failed"] == 0 and study["runs"], study)
    return "train (compiled), sweep and reproduce worked"


def reinstalled(user: User, source: object) -> str:
    user.pip("install", "--force-reinstall", "--no-deps", source)
    return three_commands(user)


def wheel(user: User) -> str:
    return reinstalled(user, user.wheel)


def git(user: User) -> str:
    return reinstalled(user, f"git+{(user.home / 'source').as_uri()}")


def no_compiler(user: User) -> str:
    bare = {"PATH": str(user.bin), "KBRL_CACHE_DIR": str(user.home / "empty")}
    user.trains(compiled=False, says="No C++ compiler", **bare)
    expect(user.kbrl(SWEEP, **bare).result["done"] == 2, "the sweep did not finish")
    return "train and sweep ran uncompiled, and train said so"


def broken_compiler(user: User) -> str:
    user.trains(
        compiled=False, says="could not be compiled", CXX="false", KBRL_CACHE_DIR=str(user.home / "x")
    )
    return "train ran uncompiled, and said so"


def read_only_cache(user: User) -> str:
    before = user.trains()
    user.cache.chmod(0o500)
    try:
        expect("Compiling" not in user.trains(*UNPRIVILEGED).notices, "a kernel in it was not used")
        after = user.trains(
            *UNPRIVILEGED, says="cannot be written to", KBRL_CACHE_DIR=str(user.cache / "new")
        )
    finally:
        user.cache.chmod(0o700)
    expect(outcome(before) == outcome(after), (before, after))
    return "its kernel was used, and a missing one was compiled elsewhere, with a notice"


def damaged_cache(user: User) -> str:
    before = user.trains()
    for kernel in user.cache.glob("*.pt2"):
        with kernel.open("r+b") as file:
            file.seek(kernel.stat().st_size // 2)
            file.write(b"damage" * 100)
    after = user.trains(says="Compiling")
    expect(outcome(before) == outcome(after), (before, after))
    expect("Compiling" not in user.trains().notices, "the cache was not mended")
    return "the kernel was compiled again and kept, and gave the same result"


TRIALS = {
    trial.__name__.replace("_", "-"): trial
    for trial in (two_cold_starts, wheel, git, no_compiler, broken_compiler, read_only_cache, damaged_cache)
}


def main() -> None:
    pinned = re.findall(r"^torch==(.*)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[0]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"{', '.join(TRIALS)}; all by default")
    parser.add_argument("--torch", default=pinned, metavar="VERSION", help="%(default)s by default")
    options = parser.parse_args()
    if stray := set(options.trials) - set(TRIALS):
        parser.error(f"unknown trial {min(stray)}: choose from {', '.join(TRIALS)}")

    failed = []
    with tempfile.TemporaryDirectory() as home:
        user = User(Path(home), options.torch)
        versions = (
            "import platform, torch; print('Python', platform.python_version(), 'torch', torch.__version__)"
        )
        commit = user.run("git", "-C", user.home / "source", "rev-parse", "--short", "HEAD")[0].strip()
        print("commit", commit, user.run(user.bin / "python", "-c", versions)[0], end="", flush=True)
        for name in options.trials or TRIALS:
            start = time.perf_counter()
            try:
                verdict = TRIALS[name](user)
            except RuntimeError as error:
                verdict = f"FAILED: {error}"
                failed.append(name)
            print(f"{name} ({time.perf_counter() - start:.0f} s): {verdict}", flush=True)
    if failed:
        sys.exit(f"These trials failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
