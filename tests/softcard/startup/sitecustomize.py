"""Python imports this as it starts, if `softcard.environment()` has put it on the path."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))

from tests import softcard

softcard.install()
