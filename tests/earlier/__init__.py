"""Release 0.1.0: files that it wrote, and the means to run it beside this one."""
