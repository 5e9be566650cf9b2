"""`python -m fissile.cli`."""

import sys

from fissile.cli.main import main

sys.exit(main())
