"""The ops of the `red` dialect: one record for each, in one file for each level of the IR."""
