# With fewer keys than in the guide, so that a run takes three seconds.
stores = []
foreach name, flags : {'store': [], 'mended-store': ['-DMENDED']}
    stores += executable(
        name,
        'store.c',
        'connection.c',
        c_args: ['-DKEYS=300'] + flags,
        dependencies: example_libraries,
    )
endforeach
