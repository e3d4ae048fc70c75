script_tests += {
    'module': 'cluster.test_cluster',
    'needs': [without, puppet] + (is_variable('mpi_exchange') ? [mpi_exchange] : []),
}
