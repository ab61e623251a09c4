"""Matching columns by name, and placing restored columns among the hot file's."""

from collections.abc import Collection, Iterable, Sequence


def fold_names(names: Iterable[str]) -> tuple[str, ...]:
    """The names in lower case, which is how columns are matched."""
    return tuple(name.lower() for name in names)


def insert_restored(names: Sequence[str], old: Sequence[str], restored: Collection[str]) -> list[str]:
    """`names` with those of `restored` that it lacks inserted. `old` is the order in their own file.

    Each goes next to its old neighbour, or last if the columns that both have are now in another order.
    """
    result, keys = list(names), list(fold_names(names))
    common = set(keys).intersection(fold_names(old))
    shared = [key for key in fold_names(old) if key in common]
    in_order = bool(shared) and shared == [key for key in keys if key in common]
    position = keys.index(shared[0]) if in_order else len(keys)
    for name in old:
        if name.lower() in common:
            position = keys.index(name.lower()) + 1 if in_order else len(keys)
        elif name in restored:
            result.insert(position, name)
            keys.insert(position, name.lower())
            position += 1
    return result
