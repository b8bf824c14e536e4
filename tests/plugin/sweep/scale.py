"""How much the sweep does. WALFEED_SEED chooses its values and its combinations of options.

WALFEED_SWEEP_SCALE     1 by default. N stores N times the values, and reads them under N covers.
                        0 keeps one value of every type, and shares one cover among the types.
WALFEED_DISCARD_CACHES  1 makes each reader flush its caches at every chance. That needs a server
                        with assertions.
"""

import os

SCALE = int(os.environ.get("WALFEED_SWEEP_SCALE", "1"))
ROUNDS = max(SCALE, 1)
IS_BRIEF = SCALE == 0
DISCARD_CACHES = os.environ.get("WALFEED_DISCARD_CACHES", "0")
