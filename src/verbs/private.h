/* The functions that programs import under IBVERBS_PRIVATE_N, where N is a release of rdma-core. */
#pragma once

#include "verbs/private_versions.h"

#define VB_PRIVATE_ALIAS(function, release, at)                                                    \
    extern __typeof__(function) function##_##release __attribute__((alias(#function)));            \
    __asm__(".symver " #function "_" #release ",ibv_" #function at "IBVERBS_PRIVATE_" #release);

/* Exports a static function as ibv_FUNCTION, under each version. meson.build must name it too. */
#define VB_EXPORT_PRIVATELY(function) VB_EACH_PRIVATE_VERSION(VB_PRIVATE_ALIAS, function)
