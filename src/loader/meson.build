drop_ins += {
    'name': 'ibverbs-alias',
    'sources': files('alias.c'),
    'soname': 'libibverbs.so',
    'needs': ['ibverbs'],
    'core': false,
}

# The system's own cannot be loaded without its libibverbs, nor then can a program that links one.
foreach vendor : ['hns', 'ionic', 'mana', 'mlx4']
    drop_ins += {
        'name': vendor,
        'sources': files('vendors' / vendor + '.c'),
        'soversion': 1,
        'symbols': meson.current_source_dir() / 'vendors' / vendor + '.map',
    }
endforeach

drop_ins += {
    'name': 'verbatim-paths',
    'sources': files(
        'facts.c',
        'fork.c',
        'host/seeming.c',
        'host/tables.c',
        'interpose.c',
        'netlink/calls.c',
        'netlink/message.c',
        'netlink/nldev.c',
        'netlink/resources.c',
        'netlink/routing.c',
        'netlink/socket.c',
        'paths/attributes.c',
        'paths/calls.c',
        'paths/counters.c',
        'paths/host_files.c',
        'paths/names.c',
        'paths/pci.c',
        'paths/tree.c',
        'paths/ucx.c',
        'ucx_worker.c',
    ),
    'symbols': meson.current_source_dir() / 'paths/paths.map',
    'needs': ['ibverbs'],
}

drop_ins += {
    'name': 'verbatim-host',
    'sources': files(
        'host/interfaces.c',
        'host/lanes.c',
        'host/names.c',
        'host/seeming.c',
        'host/sockets.c',
        'interpose.c',
    ),
    'symbols': meson.current_source_dir() / 'host/host.map',
    'for_clusters': true,
}

# A sanitizer calls some of the hooks before it is ready to check anything.
hook_arguments = ['-fno-sanitize=all']
sleep_hooks = files('hooks/sleeps.c', 'interpose.c')
drop_ins += {
    'name': 'verbatim-hooks',
    'sources': sleep_hooks + files(
        'hooks/copies.c',
        'hooks/forks.c',
        'hooks/malloc.c',
        'hooks/mappings.c',
        'hooks/syscall.c',
    ),
    'symbols': meson.current_source_dir() / 'hooks/hooks.map',
    'c_args': hook_arguments,
}

# It has the same place relative to the libraries in the build tree and in a prefix. It is made
# afresh there, since Meson would install what its links point to.
make_tree = find_program('paths/make-tree')
path_tree = custom_target(
    'tree',
    output: 'tree',
    command: [make_tree, '@OUTPUT@'],
    build_by_default: true,
)
meson.add_install_script(make_tree, private_libdir / 'loader/tree')
