"""rdma-core's own test suite, run on the device as the distribution ships it."""
