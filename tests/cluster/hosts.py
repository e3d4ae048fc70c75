"""What the hosts of a cluster look like, and unmodified programs between them."""

import json
import os
import re
import shutil
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from socket import inet_ntoa

from tests.build import require_provider
from tests.cluster.fixture import PYTHON, ClusterCase
from tests.faults.test_trace import SEND, frames_of
from tools.harness import procfs
from tools.harness.installation import ORDINARY_USER

UUID = r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
# In a frame of RoCE v2 over IPv4.
SOURCE, OPCODE = slice(26, 30), 42
# Runs a client until its server is there.
RETRY = 'retry() { for _ in $(seq 500); do "$@" && return; sleep 0.02; done; false; }\n'


class Identity(ClusterCase):
    def test_each_host_has_its_own(self) -> None:
        show = f"""echo $(hostname) $(uname -n) $(cat /proc/sys/kernel/hostname) $VERBATIM_HOST \
            $(id -u) $(cat /sys/class/net/eth3/address) $(hostname -I) $(cat {BOOT_ID})"""
        script = f"for host in h1 h2 h3; do verbatim on $host '{show}'; done"
        lines = self.script(script, "--hosts 3 --devices 2 --ports 2").splitlines()
        user = self.site.user or os.geteuid()
        for n, line in zip((1, 2, 3), lines, strict=True):
            addresses = " ".join(f"198.18.{rail}.{n}" for rail in range(4))
            self.assertRegex(line, rf"^(h{n} ){{4}}{user} 02:76:62:00:03:0{n} {addresses} {UUID}$")
        boot_ids = {line.split()[-1] for line in lines} | {Path(BOOT_ID).read_text().strip()}
        self.assertEqual(len(boot_ids), 4)

    def test_a_launcher_may_copy_the_first_hosts_environment(self) -> None:
        script = "verbatim on h2 -- env VERBATIM_HOST=h1 bash -c 'uname -n; echo $VERBATIM_HOST'"
        self.assertEqual(self.script(script), "h2\nh2\n")

    def test_each_device_is_on_its_own_rail(self) -> None:
        port = "/sys/class/infiniband/vbt1/ports/1"
        script = f"verbatim on h2 -- cat {port}/gids/1 {port}/gid_attrs/ndevs/1 {port}/net/*/mtu"
        output = self.script(script, "--devices 2 --device roce")
        self.assertEqual(output.split(), ["0000:" * 5 + "ffff:c612:0102", "eth1", "1500"])

    def test_the_doctor_names_the_kind(self) -> None:
        output = self.script("verbatim on h2 -- verbatim doctor")
        self.assertRegex(output, rf"This is h2 of one, which [a-z ]*{self.kind}")

    def test_ip_shows_the_host(self) -> None:
        script = "verbatim on h2 'ip -br -4 address show eth1; ip route get 198.18.1.1'"
        output = self.script(script, "--devices 2")
        self.assertRegex(output, r"^eth1\S* +UP +198.18.1.2/24 *\n")
        self.assertRegex(output, r"\n198.18.1.1 .*dev eth1 .*src 198.18.1.2")

    def test_sockets_and_names(self) -> None:
        output = self.script(f"{PYTHON} {self.added('on_h1_sockets.py')}", "--devices 2")
        self.assertRegex(output, r"Ran 9 tests.*\n\nOK")

    def test_clusters_side_by_side_are_apart(self) -> None:
        serve = "verbatim on h2 -- rping -s -P & " + RETRY + "retry rping -c -a h2 -C 1 2>/dev/null"
        with self.running(first=serve):
            output = self.script("verbatim ps; ! rping -c -a h2 -C 1")
        self.assertRegex(output, r"^No process is using the device.\n.*rdma_connect to 198.18.0.2")

    def test_each_host_has_its_own_connection_manager_ports(self) -> None:
        serve = "verbatim on $host -- rping -s -P & retry rping -c -a $host -C 1 2>/dev/null"
        self.script(f"{RETRY} for host in h1 h2; do {serve} || exit; done")

    def test_an_idle_cluster_uses_no_cpu(self) -> None:
        with self.running("--hosts 3 --devices 2") as cluster:
            pids = [cluster.process.pid, *procfs.descendants(cluster.process.pid)]
            cluster.process.wait_until(lambda: all(map(procfs.is_asleep, pids)), "fall asleep")
            before = list(map(procfs.activity, pids))
            time.sleep(0.3)
            self.assertEqual(list(map(procfs.activity, pids)), before)


class Namespaces(ClusterCase):
    kinds = ("namespaces",)

    def test_shared_memory_is_the_hosts_own(self) -> None:
        show = "echo $(ls /dev/shm) $(ipcs -m | grep -c ^0x)"
        script = f"touch /dev/shm/mine; ipcmk -M 1 >/dev/null; {show}; verbatim on h2 '{show}'"
        self.assertEqual(self.script(script), "mine 1\n0\n")
        self.assertFalse(Path("/dev/shm/mine").exists())


class Loopback(ClusterCase):
    kinds = ("loopback",)

    def test_proc_shows_the_hosts_network(self) -> None:
        output = self.script(f"{PYTHON} {self.added('on_h1_tables.py')}", "--devices 2")
        self.assertRegex(output, r"Ran 4 tests.*\n\nOK")


class Programs(ClusterCase):
    def pingpong(self, server: str, client: str) -> str:
        command = "ibv_rc_pingpong -e -n 10"
        return f"""{RETRY} verbatim on h2 -- {command} {server} &
            retry {command} {client} h2 >/dev/null 2>&1; wait $!\n"""

    def test_by_lid_by_gid_and_from_one_rail_to_the_other(self) -> None:
        pairs = [("", ""), ("-d vbt1", "-d vbt1"), ("-d vbt1 -g 1", "-d vbt0 -g 1")]
        output = self.script("".join(self.pingpong(*pair) for pair in pairs), "--devices 2")
        self.assertEqual(output.count("10 iters in"), 3, output)
        self.assertRegex(output, r"GID ::ffff:198.18.1.2\n.*GID ::ffff:198.18.0.1\n")

    def test_localhost_is_no_address_to_tell_other_hosts(self) -> None:
        """libfabric's verbs provider binds to it, and takes it if that gives a device."""
        script = f"""{RETRY} verbatim on h2 -- fi_info -p verbs -t FI_EP_MSG -v
            rping -s -a 127.0.0.1 -C 1 & retry rping -c -a 127.0.0.1 -C 1 -v"""
        output = self.script(script, "--devices 2")
        sources = set(re.findall(r"src_addr: fi_sockaddr_in://([\d.]+)", output))
        self.assertEqual(sources, {"198.18.0.2", "198.18.1.2"})
        self.assertIn("ping data: rdma-ping-0", output)

    def test_the_options_of_run_cover_every_host(self) -> None:
        options = "--encrypt --port 5000 --verbose --device roce"
        output = self.script(self.pingpong("-g 1", "-g 1"), options)
        self.assertRegex(output, r"connected to process \d+ on 198.18.0.1, encrypted")

    def test_multicast_reaches_the_other_hosts(self) -> None:
        join = "mckey -m 239.1.1.1 -b 198.18.0.$n -C 1"
        script = f"""for n in 2 3; do verbatim on h$n -- {join} & receivers+=($!); done
            n=1; while kill -0 ${{receivers[0]}} || kill -0 ${{receivers[1]}}; do
                {join} -s >/dev/null; done 2>/dev/null"""
        self.assertEqual(self.script(script, "--hosts 3").count("return status 0"), 2)

    def test_one_trace_has_each_packet_once(self) -> None:
        self.script(self.pingpong("-s 64", "-s 64"), "--trace all.pcap")
        frames = frames_of(self.site.home / "all.pcap")
        sent = Counter((inet_ntoa(frame[SOURCE]), frame[OPCODE]) for frame in frames)
        self.assertEqual((sent["198.18.0.1", SEND], sent["198.18.0.2", SEND]), (10, 10))

    def test_ps_top_and_the_counters_go_by_host(self) -> None:
        counter = "cat /sys/class/infiniband/vbt0/ports/1/counters/port_rcv_packets"
        script = f"""{RETRY} verbatim on h2 -- rping -s -P &
            retry verbatim on h3 -- rping -c -a h2 -C 1 2>/dev/null
            verbatim on h3 -- ibv_rc_pingpong >/dev/null &
            has_qp() {{ verbatim ps | grep -q ' RC  *INIT'; }}; retry has_qp"""
        with self.running("--hosts 3", script) as cluster:

            def ask(*words: str) -> str:
                return self.site.run([self.site.command, *words], cluster.variables)

            listed = json.loads(ask("ps", "--json"))["processes"]
            hosts = {each["name"]: each["host"] for each in listed}
            self.assertEqual(hosts, {"rping": "h2", "ibv_rc_pingpong": "h3"})
            self.assertRegex(ask("ps"), r"(?m)^\d+ \(ib\) on h3: ibv_rc_pingpong$")
            top = ["top", "--count", "1", "--interval", "0.001"]
            self.assertRegex(ask(*top), r"(?ms)^HOST +PID .*^h3 +\d+ ibv_rc_pingpong")
            self.assertIn("h3", [each["host"] for each in json.loads(ask(*top, "--json"))["rates"]])
            self.assertGreater(int(ask("on", "h2", counter)), 0)
            self.assertEqual(int(ask("on", "h1", counter)), 0)

    def test_the_verdict_and_the_log_cover_every_host(self) -> None:
        script = """verbatim on h2 -- ibv_devinfo >/dev/null 2>&1 || true
            verbatim on h3 -- sh -c 'ulimit -c 0; kill -SEGV $$' || true"""
        options = "--hosts 3 --log log --error-exitcode 9 --fault ibv_query_port:nth=1:EIO"
        self.script(script, options)
        lines = [json.loads(line) for line in (self.site.home / "log").read_text().splitlines()]
        events = {(line["host"], line["kind"]) for line in lines}
        self.assertLessEqual({("h2", "fault"), ("h3", "death")}, events)
        self.assertEqual(self.status([*self.cluster(options), "true"])[0], 9)

    def test_a_daemon_of_roots_may_give_up_root(self) -> None:
        if os.geteuid():
            self.skipTest("only root can become another user")
        self.site = replace(self.site, user=None, home=self.site.home.parent)
        drop = f"setpriv --reuid {ORDINARY_USER} --regid {ORDINARY_USER} --clear-groups"
        script = f"""{RETRY} verbatim on h2 -- {drop} ibv_rc_pingpong -e -n 10 &
            retry ibv_rc_pingpong -e -n 10 h2 >/dev/null 2>&1; wait $!"""
        self.assertIn("10 iters in", self.script(script))

    def test_nobody_shares_memory_within_a_host(self) -> None:
        """In a user namespace, all whom it does not map have that user's id too."""
        if os.geteuid():
            self.skipTest("only root can become another user")
        self.site = replace(self.installation, user=65534).with_new_home()
        script = f"""{RETRY} ibv_rc_pingpong -e -n 10 &
            retry ibv_rc_pingpong -e -n 10 localhost >/dev/null 2>&1; wait $!"""
        output = self.script(script, "--verbose")
        self.assertIn("10 iters in", output)
        self.assertNotIn("another user", output)


class Mpi(ClusterCase):
    def run_job(self, options: str, settings: str = "") -> str:
        built = self.added("mpi_exchange")
        if not built.exists() or not shutil.which("mpirun.openmpi"):
            self.skipTest("Open MPI is not installed")
        job = f"mpirun.openmpi --host h1,h2,h3,h4 {settings} {built}"
        output = self.script(job, f"--hosts 4 {options}")
        self.assertEqual(sorted(re.findall(r"rank (\d) of 4 got every word", output)), list("0123"))
        return output

    def test_on_the_devices(self) -> None:
        require_provider()
        output = self.run_job("--fabric --verbose --require-traffic")
        peers = set(re.findall(r"connected to process \d+ on 198\.18\.0\.(\d)", output))
        self.assertEqual(peers, set("1234"))

    def test_on_its_own_sockets(self) -> None:
        self.run_job("", "--mca pml ob1 --mca btl self,vader,tcp --mca osc ^ucx")
