"""How long the commands take to start."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import workload
from benchmarks.speed.measuring import SAPMA, Bench, cost, report


def start_up(bench: Bench) -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        file, url = workload.write_file(folder / "few.jsonl", 100), f"sqlite:///{folder}/sapma.db"
        replay = SAPMA, "replay", file, "--config", workload.write_config(folder), "--db", url
        commands = {
            "sapma replay of 100 events": replay,
            "sapma --help": (SAPMA, "--help"),
            "sapma alarms": (SAPMA, "alarms", "--db", url),
        }
        cost(*replay)
        found = bench.each_run(lambda: [cost(*it).cpu_seconds for it in commands.values()])
        for label, seconds in zip(commands, found, strict=True):
            report(f"{label}, CPU time", seconds, " s")
        first = cost("env", f"NUMBA_CACHE_DIR={folder}", *replay)
        report("that replay the first time, when it compiles", [first.cpu_seconds], " s")
