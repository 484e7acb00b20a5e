import sys

from ecam.cli import main

sys.exit(main())
