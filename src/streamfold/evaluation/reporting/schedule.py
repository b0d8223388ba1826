"""The sample counts at which reports fall due."""

# Up to each count, the interval between reports.
_GROWING = (
    (20_000, 1_000),
    (50_000, 2_000),
    (100_000, 5_000),
    (200_000, 10_000),
    (500_000, 20_000),
    (1_000_000, 50_000),
    (2**63, 100_000),
)


def reports_due(after: int, up_to: int, every: int | None) -> list[int]:
    """The counts above `after` and not above `up_to`."""
    due: list[int] = []
    for end, interval in ((up_to, every),) if every else _GROWING:
        due += range((after // interval + 1) * interval, min(end, up_to) + 1, interval)
        after = max(after, end)
    return due
