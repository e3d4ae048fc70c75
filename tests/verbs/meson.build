# What a verbs device must do, checked through the public interface alone. They also run on
# Soft-RoCE and on adapters, where RDMA_GID_INDEX and RDMA_ADDR may be needed.

foreach topic : [
    'atomics',
    'builders',
    'completions',
    'crowds',
    'domains',
    'errors',
    'explanations',
    'extended_cqs',
    'fork',
    'isolation',
    'kills',
    'lifetimes',
    'mailboxes',
    'model',
    'multicast',
    'ordering',
    'paused_sends',
    'posting',
    'queries',
    'regions',
    'retries',
    'special_regions',
    'srq',
    'states',
    'stops',
    'streaks',
    'threads',
    'transfers',
    'uc',
    'ud',
    'windows',
    'xrc',
]
    device_tests += executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        topic == 'model' ? 'model.c' : [],
        link_with: topic == 'mailboxes' ? core : [],
        dependencies: [test_support, system_rdma],
    )
endforeach

traits += {
    'verbs/test_builders': ['shares'],
    'verbs/test_crowds': ['shares'],
    'verbs/test_domains': ['no data path'],
    'verbs/test_errors': ['shares'],
    'verbs/test_explanations': ['shares', 'no data path'],
    'verbs/test_extended_cqs': ['shares'],
    'verbs/test_lifetimes': ['shares'],
    'verbs/test_mailboxes': ['alone'], # it changes the host's pool of huge pages
    'verbs/test_model': ['shares'],
    'verbs/test_posting': ['shares'],
    'verbs/test_queries': ['shares', 'no data path'],
    'verbs/test_regions': ['shares'],
    'verbs/test_retries': ['sleeps'],
    'verbs/test_special_regions': ['shares'],
    'verbs/test_states': ['shares', 'no data path'],
    'verbs/test_ud': ['shares'],
}
