"""A rank that says where it is, and keeps a second thread as NCCL keeps its proxy."""

import json
import os
import socket
import sys
import threading
import time
from pathlib import Path

import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
proxy = threading.Thread(target=time.sleep, args=(600,))
proxy.start()
place = {"rank": dist.get_rank(), "host": socket.gethostname(), "pid": os.getpid(), "thread": proxy.native_id}
with Path(sys.argv[1]).open("a") as places:
    places.write(json.dumps(place) + "\n")
