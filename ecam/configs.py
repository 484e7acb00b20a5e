"""Where Hydra's config files are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

# A wheel holds them inside the package. In a checkout they lie beside it, and Python imports the checkout in place of
# an installed ecam whenever it is started there.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
