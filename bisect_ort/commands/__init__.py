"""The commands other than the main one."""
