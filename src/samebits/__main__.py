"""`python -m samebits`."""

import sys

from samebits._cli import main

sys.exit(main())
