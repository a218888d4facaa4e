import sys

from asd_convert.cli import main

sys.exit(main())
