from typing import ClassVar


class Stored:
    """A frozen dataclass of arrays, JSON values, other such records, and tuples or dicts of those.

    A subclass that sets `kind` can be saved; that name and its field names are part of the file format.
    """

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type["Stored"]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Stored.kinds[cls.kind] = cls
