"""Fires numbered events on a master's bus: fire.py CONFIG TAG COUNT PAUSE_SECONDS."""

import sys
import time

import salt.config  # type: ignore[import-not-found]
import salt.utils.event  # type: ignore[import-not-found]

config, tag, count, pause = sys.argv[1:]
opts = salt.config.client_config(config)
with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False) as bus:
    for number in range(int(count)):
        bus.fire_event({"tag": tag, "n": number, "sent": time.time()}, tag)
        if float(pause):
            time.sleep(float(pause))
    # Closing at once can lose what is still buffered.
    time.sleep(1)
