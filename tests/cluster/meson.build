script_tests += {
    'module': 'cluster.test_cluster',
    'needs': [without] + (is_variable('mpi_exchange') ? [mpi_exchange] : []),
}
