"""What the benchmark tells a peer, through the environment so that its children hear it too."""

import json
import os

SETTINGS = json.loads(os.environ["PEER_SETTINGS"])
