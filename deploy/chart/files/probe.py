"""Succeed if Dask's event loop answers on the HTTP port given.

That port is on the pod's loopback, where the kubelet's own HTTP probes cannot reach it.
"""

import sys
from http.client import HTTPConnection

connection = HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=10)
connection.request("GET", "/health")
sys.exit(connection.getresponse().status != 200)
