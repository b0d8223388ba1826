from hypothesis import settings

pytest_plugins = ["tests.cluster.fixtures"]

# No deadline, because the first example may have to compile a kernel.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
