"""Regenerate the tables and figures in the docs: all of them, or those of the named scripts."""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence

from experiments import pages

# What follows ``python -m``, by name.
SCRIPTS = {
    "paper": "experiments.paper",
    "proofs": "proofs --pages",
    "panel_filter": "experiments.panel_filter",
    "panel_filter_elsewhere": "experiments.panel_filter_elsewhere",
    "panel_filter_simulated": "experiments.panel_filter_simulated",
    "simulation": "experiments.simulation",
    "pooling": "experiments.pooling",
    "planning": "experiments.planning",
    "posterior": "experiments.posterior",
    "posterior_sbc": "experiments.posterior_sbc",
    "benchmarks.replay": "experiments.benchmarks.replay",
    "benchmarks.batched": "experiments.benchmarks.batched --panels --repeats 3",
    "benchmarks.memory": "experiments.benchmarks.batched --memory",
    "benchmarks.panel_filter": "experiments.benchmarks.panel_filter",
    "benchmarks.coordinator": "experiments.benchmarks.coordinator",
    "benchmarks.ece": "experiments.benchmarks.ece",
    "benchmarks.reading": "experiments.benchmarks.reading",
    "benchmarks.pooling": "experiments.benchmarks.pooling",
    "benchmarks.posterior": "experiments.benchmarks.posterior",
}


def chosen(names: Sequence[str]) -> list[str]:
    """The scripts of these names. A name before a dot, such as ``benchmarks``, is a group."""
    found = {name: [s for s in SCRIPTS if name in (s, s.partition(".")[0])] for name in names}
    if unknown := [name for name in names if not found[name]]:
        raise ValueError(f"no script is named {unknown[0]!r}; choose from {', '.join(SCRIPTS)}")
    return list(dict.fromkeys(s for name in names for s in found[name])) or list(SCRIPTS)


def regenerate(name: str) -> str | None:
    """Run a script and copy its tables into the pages. Return what went wrong, if anything.

    Each has its own process, so that it inherits no compiled code and a crash ends only itself.
    """
    command, lines = [sys.executable, "-Xutf8", "-u", "-m", *SCRIPTS[name].split()], []
    with subprocess.Popen(command, cwd=pages.ROOT, stdout=subprocess.PIPE, encoding="utf-8") as job:
        for line in job.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    if job.returncode:
        return f"exit status {job.returncode}; no table was written"
    tables = pages.tables("".join(lines))
    placed = set().union(*(pages.fill(page, tables) for page in pages.manual()))
    if lost := sorted(tables.keys() - placed):
        return f"no page has markers for {', '.join(lost)}"
    return None


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SCRIPTS))
    try:
        names = chosen(parser.parse_args(arguments).names)
    except ValueError as error:
        parser.error(str(error))
    seconds, faults = {}, {}
    for name in names:
        print(f"==> {name}", flush=True)
        start = time.perf_counter()
        faults[name] = regenerate(name)
        seconds[name] = time.perf_counter() - start
        print(f"==> {name} took {seconds[name]:.0f} s\n", flush=True)
    for name, fault in faults.items():
        print(f"{name:28}{seconds[name]:6.0f} s  {f'FAILED: {fault}' if fault else 'ok'}")
    print(f"{'in all':28}{sum(seconds.values()):6.0f} s")
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
