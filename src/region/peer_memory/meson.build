core_sources += files(
    'accelerator.c',
    'adapter_memory.c',
    'allocation_file.c',
    'backing.c',
    'clients.c',
    'import.c',
    'pins.c',
    'ranges.c',
)
