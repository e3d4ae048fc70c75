# Each has one bug. tests/faults/test_mistakes.py has what Verbatim says of it.
mistakes = []

foreach name : [
    'cq_overrun',
    'destroy_in_use',
    'early_deregistration',
    'early_reuse',
    'early_unmapping',
    'flushed',
    'forgotten_event',
    'forgotten_pd',
    'missing_attribute',
    'never_signalled',
    'no_receive',
    'no_room_for_the_header',
    'nobody_listens',
    'overlapping_receives',
    'peer_not_ready',
    'remote_write_alone',
    'short_receive',
    'small_cq',
    'stale_lkey',
    'write_past_the_end',
]
    mistakes += executable(name, name + '.c', link_with: loopback, dependencies: example_libraries)
endforeach
