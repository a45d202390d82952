import sys
import tempfile

from tests.frozen import NAMES, freeze, planned

for name in sys.argv[1:] or NAMES:
    with tempfile.TemporaryDirectory() as folder:
        freeze(name, planned(name, folder))
