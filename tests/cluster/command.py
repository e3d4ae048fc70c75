"""Bad input to `verbatim cluster` and `verbatim on`, and the choice between the two kinds."""

from tests.cluster.fixture import PATH, ClusterCase
from tools.harness.process import Command

OWN_NETWORK = "readlink /proc/self/ns/net"


class BadInput(ClusterCase):
    kinds = ("loopback",)

    def assert_refused(self, command: Command, text: str, variables: dict[str, str]) -> None:
        with self.subTest(command=command):
            before = sorted(self.site.home.iterdir())
            status, output = self.status([self.site.command, *command], variables)
            self.assertRegex(output, r"\Averbatim: .*\.\n\Z")
            self.assertIn(text, output)
            self.assertEqual((status, sorted(self.site.home.iterdir())), (2, before))

    def test_options(self) -> None:
        for options, text in [
            ("--hosts 0", '--hosts cannot be "0": use a number from 1 to 250'),
            ("--hosts 251", "from 1 to 250"),
            ("--hosts -1", "from 1 to 250"),
            ("--hosts=", "from 1 to 250"),
            ("--hosts h1,h2", '"h1,h2"'),
            ("--hosts", "--hosts needs a value"),
            ("--kind docker", "use auto, namespaces or loopback"),
            ("--devices 17", "from 1 to 16"),
            ("--key key", "it makes its own"),
            ("--listen eth0", "each host has its own addresses"),
            ("--log /dev/../dev/shm/log", "--log cannot be in /dev/shm"),
            ("--json", "cluster does not take --json"),
        ]:
            words = ["cluster", "--trace", "made.pcap", *options.split(), "--", "touch", "made"]
            self.assert_refused(words, text, {})
        self.assert_refused(["run", "--hosts", "2", "true"], "run does not take --hosts", {})

    def test_hosts(self) -> None:
        touch = ["--", "touch", "made"]
        with self.running() as cluster:
            for host in "h3", "h0", "h02", "h", "2", "", "h2x", "h2-eth0", "h4294967298", "h1\n":
                self.assert_refused(["on", host, *touch], "has h1 to h2", cluster.variables)
            for words, text in [
                ("", "a host is needed"),
                ("-- touch made", "a host is needed"),
                ("h2 --", "nothing to run"),
                ("-x h2 -- touch made", 'on takes no options, and "-x" is one'),
                ("h2 --quiet -- touch made", '"--quiet" is one'),
            ]:
                self.assert_refused(["on", *words.split()], text, cluster.variables)
            nested = ["on", "h2", "--", "verbatim", "cluster", *touch]
            self.assert_refused(nested, "clusters do not nest", cluster.variables)
        self.assert_refused(["on", "h1", *touch], "no cluster is running in", cluster.variables)
        self.assert_refused(["on", "h1", *touch], "only within verbatim cluster", {})

    def test_a_temporary_folder_that_will_not_do_gives_way(self) -> None:
        for name in "a b", "a:b", "x" * 100:
            self.site.run(["mkdir", name])
        command = [*self.cluster(), "verbatim", "on", "h2", "echo $VERBATIM_CLUSTER"]
        for folder in "a b", "a:b", "x" * 100, "absent", "/dev/shm", "/proc", "":
            output = self.site.run(command, {"TMPDIR": folder})
            self.assertRegex(output, r"^/tmp/verbatim-cluster-\w+\n$", folder)


class Kinds(ClusterCase):
    kinds = ("auto",)

    def forbidden(self, *words: str) -> tuple[int, str]:
        """As under Docker's filter of system calls."""
        return self.status([self.added("without"), "unshare", self.site.command, *words])

    def test_namespaces_are_taken_where_they_are_allowed(self) -> None:
        self.require_namespaces()
        output = self.script(OWN_NETWORK)
        self.assertRegex(output, r"^net:\[\d+\]\n$")
        self.assertNotEqual(output, self.site.run(OWN_NETWORK.split()))
        self.assertRegex(self.site.run([self.site.command, "doctor"]), "hosts with namespaces +yes")

    def test_elsewhere_one_line_says_what_is_lost_and_how_to_get_it(self) -> None:
        status, output = self.forbidden("cluster", "--", "verbatim", "on", "h2", "hostname")
        line = r"verbatim: without namespaces \(unshare: Operation not permitted\) .* loopback .*"
        self.assertRegex(output, rf"\A{line}/dev/shm.*own TCP.*: for the full kind, \w.*\.\nh2\n\Z")
        self.assertEqual((status, list(self.site.home.iterdir())), (0, []))
        self.assertEqual(self.forbidden("cluster", "--quiet", "true"), (0, ""))

    def test_the_doctor_says_the_same(self) -> None:
        status, output = self.forbidden("doctor")
        self.assertRegex(output, r"namespaces +no +unshare: .*\n.*loopback.*\n +For the full kind")
        self.assertEqual(status, 0)

    def test_the_full_kind_can_be_insisted_on(self) -> None:
        status, output = self.forbidden("cluster", "--kind", "namespaces", "touch", "made")
        self.assertRegex(output, r"\Averbatim: the hosts cannot have namespaces \(unshare: .*\n\Z")
        self.assertEqual((status, list(self.site.home.iterdir())), (125, []))

    def test_a_limit_that_is_met_half_way_is_an_obstacle_too(self) -> None:
        self.require_namespaces()
        limited = 'echo 3 >/proc/sys/user/max_net_namespaces && ip link set lo up && exec "$@"'
        unshare = ["unshare", "--map-root-user", "--net", "sh", "-c", limited, "sh"]
        cluster = [*self.cluster("--hosts 4"), "verbatim-on", "h4", "hostname"]
        output = self.site.run([*unshare, *cluster], PATH)
        self.assertRegex(output, r"\Averbatim: without namespaces \(unshare: No space .*\nh4\n\Z")
        self.assertEqual(list(self.site.home.iterdir()), [])
