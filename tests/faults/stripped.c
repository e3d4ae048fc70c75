/* For test_suppressions.py: a library that is stripped, and leaks from a function with no symbol.
 */
#include <infiniband/verbs.h>

int stripped_neighbour(void);
int stripped_open(void);

static struct ibv_context *context;

/* It is the nearest symbol before the next function. */
int stripped_neighbour(void)
{
    return context != NULL;
}

__attribute__((noinline)) static void open_in_secret(struct ibv_device **devices)
{
    context = ibv_open_device(devices[0]);
}

int stripped_open(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    open_in_secret(devices);
    ibv_free_device_list(devices);
    return context != NULL;
}
