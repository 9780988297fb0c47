"""The columns of Arrow tables and data frames, as the arrays that the engine gathers from."""
