script_tests += [
    {'module': 'tools.test_bench'},
    {'module': 'tools.test_configuration'},
    {'module': 'tools.test_excuses'},
    {'module': 'tools.test_layers'},
    {'module': 'tools.test_packages'},
    {'module': 'tools.test_runner'},
    {'module': 'tools.test_scratch'},
]
