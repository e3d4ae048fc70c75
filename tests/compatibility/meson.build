# What particular programs assume of an adapter, beyond the ABI and the manual pages.

foreach topic : ['adapter_habits', 'arming', 'program_habits']
    device_tests += executable(
        'test_' + topic,
        'test_@0@.c'.format(topic),
        link_with: cm_fixture,
        dependencies: [test_support, system_rdma, cc.find_library('dl', required: false)],
    )
endforeach
