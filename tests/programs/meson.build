foreach route : routes
    script_tests += {'module': 'programs.test_programs', 'arguments': [route]}
endforeach
script_tests += {'module': 'programs.test_idle'}
