"""Hosts that lose power, and link faults as the programs' own sockets meet them."""

from tests.cluster.fixture import PYTHON, ClusterCase
from tests.cluster.hosts import BOOT_ID, RETRY, UUID


class Power(ClusterCase):
    def test_a_host_loses_all_that_runs_and_boots_afresh(self) -> None:
        script = f"""verbatim on h2 cat {BOOT_ID}; verbatim on h3 cat {BOOT_ID}; mkfifo pipe
            verbatim on h2 "trap 'echo warned' TERM; setsid -f sleep 300; echo; sleep 300" >pipe &
            exec <pipe; read -r
            verbatim inject host:now:off --host h2 >/dev/null
            cat; wait $! || echo $?
            verbatim on h2 true || echo $?
            verbatim heal >/dev/null
            verbatim on h2 cat {BOOT_ID}; verbatim on h3 cat {BOOT_ID}"""
        self.assertRegex(
            self.script(script, "--hosts 3"),
            rf"\A({UUID})\n({UUID})\n"
            r"verbatim: h2 went down while it ran the command.\n255\nverbatim: h2 is down.\n255\n"
            rf"(?!\1){UUID}\n\2\n\Z",
        )

    def test_it_has_its_devices_and_ports_again(self) -> None:
        ping = "verbatim on h2 -- rping -s -P & retry rping -c -a h2-eth1 -C 1 -v"
        script = f"""{RETRY} {ping}
            verbatim inject host:now,for=50ms:off --host h2; wait
            retry verbatim on h2 true; {ping}"""
        self.assertEqual(self.script(script, "--devices 2").count("ping data: rdma-ping-0"), 2)

    def test_a_peer_that_has_not_noticed_connects_again_at_once(self) -> None:
        """Its idle stream still seems to lead to the listener that is gone."""
        puppet = self.added("puppet")
        script = f"""serve='read < <(verbatim on h2 -- {puppet} serve 2>/dev/null)'
            bash -c "$serve"
            {puppet} connect=h2 write=0 '!verbatim inject host:now:off --host h2' \
                '!verbatim heal' "!bash -c '$serve'" connect=h2 write=1"""
        self.assertEqual(self.script(script, "--quiet").split(), ["ESTABLISHED", "success"] * 2)


class OwnSockets(ClusterCase):
    kinds = ("namespaces",)

    def test_link_faults_and_power(self) -> None:
        script = f"{PYTHON} {self.added('on_h1_links.py')}"
        self.assertRegex(self.script(script, "--hosts 3 --devices 2"), r"Ran 6 tests.*\n\nOK")
