naps = shared_module('naps', 'naps.c')

foreach route : routes
    script_tests += {
        'module': 'programs.test_programs',
        'arguments': [route],
        'needs': [naps],
        'sleeps': true,
    }
endforeach
script_tests += {'module': 'programs.test_idle', 'sleeps': true}
