"""Says which nodes the provider leaves to the CPU provider, and finds the reason for each by experiment."""
