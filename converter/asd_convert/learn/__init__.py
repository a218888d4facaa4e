"""Old names, until their users have moved to `asd_convert.heads`."""
