"""Holds a lock with redis-py until the file STOP exists. Usage: hold.py URL NAME STOP [TTL]"""

import os
import sys
import time

import redis

url, name, stop, *ttl = sys.argv[1:]
lock = redis.Redis.from_url(url).lock(name, timeout=float(ttl[0]) if ttl else None, sleep=0.01)
if not lock.acquire(blocking=False):
    print("busy", flush=True)
    lock.acquire()
print("holding", flush=True)
while not os.path.exists(stop):
    time.sleep(0.01)
lock.release()
