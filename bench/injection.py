"""How long `verbatim inject` takes, how well a link's delay is met, and the targets for that."""

import statistics
from pathlib import Path

from bench.cluster import DEVICES, HOSTS, KINDS
from bench.report import print_table
from bench.scale import verdict
from tools.harness.installation import Installation
from tools.harness.process import ProgramError

ROW = "inject"
INJECTIONS = 21
LONGEST_INJECTION_MS = 10
DELAY_US = 1000
TOLERANCE = 0.1


def script_for(puppet: Path, on_h2: str, place: str, choice: str) -> str:
    """Prints the times around an idle command and an injection, and then two round trips."""
    return f"""
        for _ in $(seq {INJECTIONS}); do
            first=$EPOCHREALTIME; verbatim --version >/dev/null; second=$EPOCHREALTIME
            verbatim inject link:now:down {place}; echo $first $second $EPOCHREALTIME
            verbatim heal {place}
        done
        {puppet} {on_h2} time=0 '!verbatim inject link:now:delay={DELAY_US}us {choice}' time=0
    """


def rows_for(what: str, output: str) -> list[list[str]]:
    lines = output.splitlines()
    spans = [[float(time) for time in line.split()] for line in lines[:INJECTIONS]]
    start = statistics.median(1000 * (second - first) for first, second, _ in spans)
    took = statistics.median(1000 * (third - second) for _, second, third in spans)
    delay = (float(lines[-1]) - float(lines[-2])) / 2
    return [
        [
            f"{what}: milliseconds until inject returns",
            f"{took:.1f}",
            f"under {LONGEST_INJECTION_MS}",
            verdict(took < LONGEST_INJECTION_MS),
        ],
        [f"{what}: of those, to start any command", f"{start:.1f}", "", ""],
        [
            f"{what}: microseconds that a delay of {DELAY_US} adds",
            f"{delay:.0f}",
            f"within {TOLERANCE:.0%}",
            verdict(abs(delay / DELAY_US - 1) <= TOLERANCE),
        ],
    ]


def measure_alone(site: Installation, puppet: Path) -> list[list[str]]:
    script = f"""
        PATH={site.command.parent}:$PATH
        exec 3< <(exec {puppet} spawn open port event); waiter=$!; trap 'kill $waiter' EXIT
        read -u 3
    """ + script_for(puppet, "spawn connect=127.0.0.1", "--pid $waiter", "--pid $PPID,$SERVER")
    output = site.run([site.command, "run", "--quiet", "--", "bash", "-ec", script])
    return rows_for("no cluster", output)


def measure_cluster(site: Installation, puppet: Path, kind: str) -> list[list[str]]:
    script = f"""
        for host in $(seq {HOSTS}); do read < <(verbatim on h$host -- {puppet} serve); done
    """ + script_for(puppet, "connect=h2", "--between h1 h2", "--between h1 h2")
    options = f"--quiet --kind {kind} --hosts {HOSTS} --devices {DEVICES}".split()
    try:
        output = site.run([site.command, "cluster", *options, "--", "bash", "-ec", script])
    except ProgramError as error:
        if "cannot have namespaces" not in str(error):
            raise
        return [[f"{kind}: this machine forbids them", "-", "", "not measured"]]
    return rows_for(kind, output)


def run(site: Installation, build: Path) -> None:
    puppet = site.add(build / "bench/puppet")
    rows = measure_alone(site, puppet)
    for kind in KINDS:
        rows += measure_cluster(site, puppet, kind)
    print(f"Live faults, in one process or in a process on each of {HOSTS} hosts:\n")
    print_table(rows, "<><<")
