# The suite listens on a fixed port, and gives some of its children only half a second.
foreach device : ['ib', 'roce', 'mlx5']
    script_tests += {'module': 'upstream.test_suite', 'arguments': [device], 'alone': true}
endforeach
# The others need what an Elastic Fabric Adapter lacks, such as RC.
script_tests += {'module': 'upstream.test_suite', 'arguments': ['efa', 'test_efa'], 'alone': true}
