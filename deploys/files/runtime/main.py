import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
from tpi.node.main import main

sys.exit(main(sys.argv[1:]))
