/*
 * Address handle numbers (AHNs), by which an Elastic Fabric Adapter knows its peers. The handles of
 * one PD for one GID share a number, and a receive's completion has its sender's in `slid`.
 *
 * These calls may be made under any lock.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/compiler.h"

/* For a GID that the PD has no handle for. */
#define VB_NO_AHN UINT16_MAX

/* Counts a new handle. Returns 0, or ENOMEM having explained. */
int vb_ahn_hold(uint32_t domain, const union ibv_gid *gid, bool *is_first);

/* Returns whether that was the last handle. */
bool vb_ahn_release(uint32_t domain, const union ibv_gid *gid);

uint16_t vb_ahn_find(uint32_t domain, const union ibv_gid *gid);
