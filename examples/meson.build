# Built as a user would build them, against the system's libraries. The tests run them.
examples = {}

subdir('rpma')
