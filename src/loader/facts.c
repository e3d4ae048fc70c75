/* The queries need no open device, and opening one would cost `cat` its descriptors. */
#include "loader/facts.h"

#include "adapter/context.h"
#include "base/run/holdings.h"

bool vb_facts_of_device(uint32_t index, struct vb_facts *facts)
{
    vb_faults_poll();
    if (!vb_device_is_present(index))
        return false;
    *facts = (struct vb_facts){&vb_device_at(index)->ibv, index};
    vb_own_work_begin();
    ibv_query_device(&(struct ibv_context){.device = facts->device}, &facts->attr);
    vb_own_work_end();
    return true;
}

bool vb_facts_choose_port(struct vb_facts *facts, uint32_t number)
{
    struct ibv_context unopened = {.device = facts->device};

    if (number < 1 || number > facts->attr.phys_port_cnt)
        return false;
    facts->port_number = number;
    facts->chosen = vb_port_of(vb_device_at(facts->device_index), number);
    vb_own_work_begin();
    (ibv_query_port)(&unopened, (uint8_t)number, (struct _compat_ibv_port_attr *)&facts->port);
    ibv_query_pkey(&unopened, (uint8_t)number, 0, &facts->pkey);
    vb_own_work_end();
    return true;
}

bool vb_facts_gid(const struct vb_facts *facts, uint32_t index, struct ibv_gid_entry *gid)
{
    struct ibv_context unopened = {.device = facts->device};

    *gid = (struct ibv_gid_entry){0};
    vb_own_work_begin();

    int error = ibv_query_gid_ex(&unopened, facts->port_number, index, gid, 0);

    vb_own_work_end();
    return !error;
}
