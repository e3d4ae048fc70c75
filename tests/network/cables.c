#include "network/cables.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "network/fixture.h"

/* By addressing, cable and host. */
static const char *const addresses[][CABLES][2] = {
    [TWO_SUBNETS] = {{"10.77.0.1", "10.77.0.2"}, {"10.78.0.1", "10.78.0.2"}},
    [ONE_SUBNET] = {{"10.77.0.1", "10.77.0.2"}, {"10.77.0.11", "10.77.0.12"}},
    [ONE_SUBNET_ROUTED_BY_SOURCE] = {{"10.77.0.1", "10.77.0.2"}, {"10.77.0.11", "10.77.0.12"}},
    [OVER_IPV6] = {{"fd77::1", "fd77::2"}, {"fd78::1", "fd78::2"}},
};

static enum addressing laid;

const char *cable_address(unsigned cable, bool on_other_host)
{
    return addresses[laid][cable][on_other_host];
}

static void configure(bool other)
{
    /* An interface that has been down has lost its IPv6 address. */
    run_on_host(other,
                "ip link set eth0 up; ip address replace %s/64 dev eth0 nodad; "
                "ip address add %s/%s dev eth1; ip link set eth1 up; ip neighbour flush nud all",
                addresses[OVER_IPV6][0][other], cable_address(1, other),
                laid == OVER_IPV6 ? "64 nodad" : "24");
    if (laid == ONE_SUBNET_ROUTED_BY_SOURCE)
        run_on_host(other,
                    "ip route add 10.77.0.0/24 dev eth1 table 1; ip rule add from %s table 1",
                    cable_address(1, other));
}

/* The kernel takes up to a second to notice a carrier. */
static void await_carrier(bool other)
{
    run_on_host(other, "for try in $(seq 500); do ip -brief link | grep -q '^eth[^ ]*  *[^U ]' || "
                       "exit 0; sleep 0.02; done; exit 1");
}

void lay_cables(enum addressing addressing)
{
    const char *other_host = getenv("TEST_OTHER_HOST");

    check(other_host);
    laid = addressing;
    run_on_host(false,
                "ip link delete eth1 2>/dev/null || true; "
                "ip link add eth1 type veth peer name eth1 netns %ld",
                strtol(other_host + strlen("/proc/"), NULL, 10));
    configure(false);
    configure(true);
    await_carrier(false);
    await_carrier(true);
}

void pull_cable(unsigned cable)
{
    run_on_host(false, "ip link set eth%u down", cable);
}

void plug_cable(unsigned cable)
{
    run_on_host(false, "ip link set eth%u up", cable);
}

/* The far end drops frames that are for another MAC address. */
void damage_cable(unsigned cable)
{
    run_on_host(false, "ip neighbour replace %s lladdr 02:00:00:00:00:01 nud permanent dev eth%u",
                cable_address(cable, true), cable);
}

void mend_cable(unsigned cable)
{
    run_on_host(false, "ip neighbour delete %s dev eth%u", cable_address(cable, true), cable);
}

static bool is_on_cable(const struct sockaddr_storage *address, unsigned cable)
{
    const char *mapped = "::ffff:";
    char text[NI_MAXHOST] = "";

    check_equal(getnameinfo((const struct sockaddr *)address, sizeof(*address), text, sizeof(text),
                            NULL, 0, NI_NUMERICHOST),
                0);

    const char *ip = strncmp(text, mapped, strlen(mapped)) ? text : text + strlen(mapped);

    return !strcmp(ip, cable_address(cable, false)) || !strcmp(ip, cable_address(cable, true));
}

size_t count_connections_on(unsigned cable)
{
    size_t count = 0;

    for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++) {
        struct sockaddr_storage local = {0};
        struct sockaddr_storage remote = {0};

        count += is_in_tcp_state(fd, TCP_ESTABLISHED) &&
                 getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof(local)}) == 0 &&
                 getpeername(fd, (struct sockaddr *)&remote, &(socklen_t){sizeof(remote)}) == 0 &&
                 is_on_cable(&local, cable) && is_on_cable(&remote, cable);
    }
    return count;
}
