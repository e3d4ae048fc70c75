#include "host/fixture.h"

#include <sched.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "support/hosts.h"

void ip(const char *format, ...)
{
    char script[512] = "ip ";
    char *command[] = {"sh", "-ec", script, NULL};
    char *environment[] = {"PATH=/usr/sbin:/usr/bin:/sbin:/bin", NULL};
    va_list arguments;
    int status;
    pid_t pid;

    va_start(arguments, format);
    vsnprintf(script + strlen(script), sizeof(script) - strlen(script), format, arguments);
    va_end(arguments);
    check_equal(posix_spawnp(&pid, command[0], NULL, NULL, command, environment), 0);
    check_equal(waitpid(pid, &status, 0), pid);
    if (status)
        fail_case("this failed: %s", script);
}

void move_to_own_host(const char *device)
{
    enter_namespaces(CLONE_NEWNET);
    setenv("VERBATIM_DEVICE", device, true);
    ip("-batch - <<.\n"
       "link set lo up\n"
       "link add eth0 type veth peer name far0\n"
       "address add " OWN_ADDRESS "/24 dev eth0\n"
       "link set far0 up\n"
       "link set eth0 up\n"
       ".");
}

union ibv_gid gid_of(const char *address)
{
    union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};

    check(inet_pton(AF_INET, address, &gid.raw[12]) || inet_pton(AF_INET6, address, &gid));
    return gid;
}

int index_of(struct ibv_context *context, const char *address)
{
    struct ibv_gid_entry entries[32];
    union ibv_gid gid = gid_of(address);
    ssize_t count = ibv_query_gid_table(context, entries, COUNT_OF(entries), 0);

    check(count > 0);
    for (ssize_t i = 0; i < count; i++) {
        if (entries[i].gid_type == IBV_GID_TYPE_ROCE_V2 &&
            !memcmp(&entries[i].gid, &gid, sizeof(gid)))
            return (int)entries[i].gid_index;
    }
    return -1;
}

void use_gid(unsigned index)
{
    setenv("RDMA_GID_INDEX", decimal(index), true);
}

struct end impatient_end(void)
{
    struct end end = default_end();

    end.attr.timeout = 8;
    end.attr.retry_cnt = 2;
    return end;
}

int try_to_ready(struct end *end)
{
    end_raise(end, IBV_QPS_INIT);
    end->attr.qp_state = IBV_QPS_RTR;
    return ibv_modify_qp(end->qp, &end->attr, required_mask(end->init.qp_type, IBV_QPS_RTR));
}

const char *line_of(const char *format, ...)
{
    static char text[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    FILE *file = fopen(text, "re");
    bool is_read = file && fgets(text, sizeof(text), file);

    if (file)
        fclose(file);
    text[strcspn(text, "\n")] = '\0';
    return is_read ? text : NULL;
}
