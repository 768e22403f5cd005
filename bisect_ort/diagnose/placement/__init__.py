"""Says which nodes the provider leaves to the CPU provider, and finds the cause of each by experiment."""
