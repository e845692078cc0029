from hypothesis import HealthCheck, settings

# No deadlines: the first example of a test may compile a kernel.
settings.register_profile(
    "rowview",
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("rowview")
