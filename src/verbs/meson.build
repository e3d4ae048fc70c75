# rdma-core renames its private version after any release that changes it, and a program that asks
# for one that is missing does not start. At six releases a year, these last for ten more years.
private_releases = range(34, 128)
default_private_release = 65
private_functions = 'ibv_query_gid_type; ibv_wr_opcode_str;'

nodes = []
applications = []
foreach release : private_releases
    nodes += 'IBVERBS_PRIVATE_@0@ { global: @1@ };'.format(release, private_functions)
    at = release == default_private_release ? '@@' : '@'
    applications += 'APPLY(function, @0@, "@1@")'.format(release, at)
endforeach

configure_file(
    input: 'private_versions.h.in',
    output: '@BASENAME@',
    configuration: {'applications': ' '.join(applications)},
)
configure_file(
    input: 'ibverbs.map.in',
    output: '@BASENAME@',
    configuration: {'private_nodes': '\n'.join(nodes)},
)

drop_ins += {
    'name': 'ibverbs',
    'sources': files(
        'buffers.c',
        'builder.c',
        'completions.c',
        'device.c',
        'kernel_structures.c',
        'imports.c',
        'memory.c',
        'names.c',
        'queries.c',
        'queues.c',
        'refusals.c',
    ),
    'soversion': 1,
    'symbols': meson.current_build_dir() / 'ibverbs.map',
}
