"""Deciding which row counts to leave dynamic."""

from collections.abc import Hashable, Iterable, Sequence

# For each argument, its row count or the name of a dim; None for a scalar.
Rows = tuple[int | None, ...]
Pattern = tuple[int | str | None, ...]

# Two sizes are usual, as for a batch and the last, shorter one. A third shows that more will come.
SIZES_BEFORE_DYNAMIC = 2


def pattern_of(rows: Rows, groups: Iterable[Hashable]) -> Pattern:
    """Arguments of one group share a dim. Those of the group None keep their numbers."""
    names: dict[Hashable, str] = {}
    return tuple(
        count if group is None or count is None else names.setdefault(group, _name(len(names)))
        for count, group in zip(rows, groups, strict=True)
    )


def _name(position: int) -> str:
    return f"rows{position or ''}"


def fits(pattern: Pattern, rows: Rows, smallest: int) -> bool:
    dims: dict[str, int | None] = {}
    return all(
        (count or 0) >= smallest and dims.setdefault(wanted, count) == count
        if isinstance(wanted, str)
        else wanted == count
        for wanted, count in zip(pattern, rows, strict=True)
    )


def generalize(history: Sequence[Rows], rows: Rows) -> Pattern:
    """Makes dynamic the counts that keep changing; those that were always equal stay so.

    Counts of 0 and 1 are left alone, since broadcasting and squeeze treat them apart.
    """
    if len(history) < SIZES_BEFORE_DYNAMIC:
        return rows
    columns = zip(*history, rows, strict=True)
    changing = (c if len(set(c)) > 1 and c[-1] not in (0, 1) else None for c in columns)
    return pattern_of(rows, changing)
