"""The location of the bundled models and scenarios."""

from pathlib import Path


def get_examples_directory() -> Path:
    """Return the parent of models/ and scenarios/: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "examples" if (package / "examples").is_dir() else package.parent
