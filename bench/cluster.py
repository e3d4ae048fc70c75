"""How long a cluster takes to come up, what it costs while it idles, and the targets for that."""

import os
import signal
import statistics
import time
from dataclasses import dataclass

from bench.report import print_table
from bench.scale import REPEATS, verdict
from tools.harness import procfs
from tools.harness.installation import Installation
from tools.harness.process import ProgramError

ROW = "cluster"
KINDS = ("namespaces", "loopback")
HOSTS = 32
DEVICES = 2
LONGEST_START_S = 3
IDLE_S = 2


@dataclass(frozen=True)
class Trial:
    start: float  # until the script runs, which it does once every host is up
    wakeups: int  # of all its processes, while it idles


def try_cluster(site: Installation, kind: str) -> Trial:
    options = f"--kind {kind} --hosts {HOSTS} --devices {DEVICES}".split()
    script = ["sh", "-c", "echo up; exec sleep 60"]
    began = time.monotonic()
    with site.start([site.command, "cluster", *options, "--", *script]) as cluster:
        cluster.wait_until(lambda: cluster.output == "up\n", "come up")
        start = time.monotonic() - began
        pids = [cluster.pid, *procfs.descendants(cluster.pid)]
        cluster.wait_until(lambda: all(map(procfs.is_asleep, pids)), "fall asleep")
        before = sum(sum(procfs.activity(pid)) for pid in pids)
        time.sleep(IDLE_S)
        wakeups = sum(sum(procfs.activity(pid)) for pid in pids) - before
        os.kill(cluster.pid, signal.SIGTERM)
        cluster.wait()
    return Trial(start, wakeups)


def run(site: Installation) -> None:
    rows = []
    for kind in KINDS:
        try:
            trials = [try_cluster(site, kind) for _ in range(REPEATS)]
        except ProgramError as error:
            if "cannot have namespaces" not in str(error):
                raise
            rows.append([f"{kind}: this machine forbids them", "-", "", "not measured"])
            continue
        start = statistics.median(each.start for each in trials)
        holds = start < LONGEST_START_S
        what = f"{kind}: seconds to come up"
        rows.append([what, f"{start:.2f}", f"under {LONGEST_START_S}", verdict(holds)])
        wakeups = max(each.wakeups for each in trials)
        what = f"{kind}: wake-ups and clock ticks in {IDLE_S} idle seconds"
        rows.append([what, str(wakeups), "0", verdict(wakeups == 0)])

    print(f"A cluster of {HOSTS} hosts with {DEVICES} devices each:\n")
    print_table(rows, "<><<")
