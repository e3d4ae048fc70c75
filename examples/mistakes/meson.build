# Each has one bug. tests/faults/test_mistakes.py has what Verbatim says of it.
mistakes = []

foreach name : [
    'cq_overrun',
    'destroy_in_use',
    'early_deregistration',
    'early_reuse',
    'early_unmapping',
    'flag_before_data',
    'flushed',
    'forgotten_event',
    'forgotten_pd',
    'late_receive',
    'missed_wakeup',
    'missing_attribute',
    'never_signalled',
    'no_receive',
    'no_room_for_the_header',
    'nobody_listens',
    'opcode_of_a_failure',
    'overlapping_receives',
    'peer_not_ready',
    'remote_write_alone',
    'short_receive',
    'small_cq',
    'stale_lkey',
    'stale_region',
    'too_many_reads',
    'write_past_the_end',
]
    mistakes += executable(name, name + '.c', link_with: loopback, dependencies: example_libraries)
endforeach
