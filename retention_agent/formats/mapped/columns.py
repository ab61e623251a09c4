"""Where returning columns go among the hot file's."""

from collections.abc import Collection, Iterable, Sequence


def folded(names: Iterable[str]) -> tuple[str, ...]:
    """Names as they are matched: without regard to letter case."""
    return tuple(name.lower() for name in names)


def with_returning(names: Sequence[str], old: Sequence[str], returning: Collection[str]) -> list[str]:
    """`names`, and those of `returning` that it lacks. `old` is the order in their own file.

    Each goes next to its old neighbour, or last if the columns that both have are now in another order.
    """
    result, keys = list(names), list(folded(names))
    common = set(keys).intersection(folded(old))
    shared = [key for key in folded(old) if key in common]
    in_order = bool(shared) and shared == [key for key in keys if key in common]
    place = keys.index(shared[0]) if in_order else len(keys)
    for name in old:
        if name.lower() in common:
            place = keys.index(name.lower()) + 1 if in_order else len(keys)
        elif name in returning:
            result.insert(place, name)
            keys.insert(place, name.lower())
            place += 1
    return result
