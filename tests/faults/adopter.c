/* For test_suppressions.py: like NCCL, its library never closes the device. */
#include <infiniband/verbs.h>

int stripped_open(void);

/* With an argument it has a new leak of its own. */
int main(int argc, char **argv)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    int is_open = stripped_open() && (argc == 1 || ibv_open_device(devices[0]));

    ibv_free_device_list(devices);
    return !is_open;
}
