"""Known faults: what surveys have found, as tests on nodes. `data/` has those that come with the tool."""
