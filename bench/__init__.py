"""The benchmark: `make bench`, or `python3 -m bench --help`."""
