"""A kit examines models on a customer's machine: `packing` makes it, `running` is that run, and `opening` its end."""
