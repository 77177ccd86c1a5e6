"""The specs that come with mlmtl."""

from pathlib import Path

from mlmtl_cli.core.errors import InputError, nearest


def shipped_specs() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    in_wheel = package / "experiments"
    folder = in_wheel if in_wheel.is_dir() else package.parent / "experiments"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def shipped_spec(name: str) -> Path:
    specs, key = shipped_specs(), name.lower().replace("-", "_")
    if key not in specs:
        raise InputError(
            f"there is no file or shipped spec {name!r}. The nearest shipped one is "
            f"{nearest(Path(name).stem, specs)!r}; `mlmtl spec` lists them."
        )
    return specs[key]


def find_spec(path_or_name: str) -> Path:
    """The file at that path, or else the shipped spec of that name."""
    path = Path(path_or_name)
    if path.exists() and not path.is_dir():
        return path
    if path.is_dir() and path_or_name not in shipped_specs():
        raise InputError(f"{path} is a folder. Give a YAML file, or a name that `mlmtl spec` lists.")
    return shipped_spec(path_or_name)
