"""What the test runner, the script tests, the demo and the benchmark share."""
