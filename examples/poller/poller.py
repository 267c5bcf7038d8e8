"""Polls devices as fast as Quotaline lets it, and tells Quotaline how they are doing."""

import argparse
import contextlib
import logging
import time
import urllib.error
import urllib.request
from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException
from threading import Thread

import grpc
from quotaline.v1.rate_limiter_pb2 import CheckLimitRequest, CheckLimitResponse, ReportRequest
from quotaline.v1.rate_limiter_pb2_grpc import RateLimiterServiceStub

DOMAIN = "poller"
MAX_WAIT = timedelta(seconds=30)
CALL_TIMEOUT_S = 10.0
RETRY_S = 1.0

log = logging.getLogger("poller")
# Devices are on the local network, so any proxy in the environment is not for them.
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Worker:
    """Polls one device. Any number of workers, in any number of processes, share its rate."""

    def __init__(self, url: str, replicas: Sequence[RateLimiterServiceStub], first: int) -> None:
        self.url = url
        self.replicas = deque(replicas)
        self.replicas.rotate(-first)

    def run(self) -> None:
        while True:
            try:
                self.wait_for_turn()
                self.replicas[0].Report(poll(self.url), timeout=CALL_TIMEOUT_S)
            except grpc.RpcError as error:
                # No turn, no poll: going ahead without one would flood the device.
                log.warning("%s: %s; trying the next replica", self.url, error.details())
                self.replicas.rotate(-1)
                time.sleep(RETRY_S)

    def wait_for_turn(self) -> None:
        request = CheckLimitRequest(domain=DOMAIN, attributes={"url": self.url}, max_wait=MAX_WAIT)
        deadline_s = MAX_WAIT.total_seconds() + CALL_TIMEOUT_S
        while True:
            reply: CheckLimitResponse = self.replicas[0].CheckLimit(request, timeout=deadline_s)
            if reply.allowed:
                return
            # The turn is beyond MAX_WAIT, or the replica is shutting down.
            time.sleep(max(RETRY_S, (reply.retry_after.ToTimedelta() - MAX_WAIT).total_seconds()))


def poll(url: str) -> ReportRequest:
    """Reads a device, and says how that went."""
    report = ReportRequest(domain=DOMAIN, attributes={"url": url}, outcome=ReportRequest.OUTCOME_FAILED)
    started = time.monotonic()
    try:
        with opener.open(url, timeout=CALL_TIMEOUT_S) as response:
            log.info("%s: %d bytes", url, len(response.read()))
        report.outcome = ReportRequest.OUTCOME_OK
    except urllib.error.HTTPError as error:
        with error:
            log.warning("%s: status %d", url, error.code)
            if error.code == HTTPStatus.TOO_MANY_REQUESTS:
                report.outcome = ReportRequest.OUTCOME_THROTTLED
            report.retry_after.FromTimedelta(pause_of(error.headers.get("Retry-After", "")))
    except (OSError, HTTPException) as error:
        log.warning("%s: %s", url, error)
    report.response_time.FromTimedelta(timedelta(seconds=time.monotonic() - started))
    return report


def pause_of(retry_after: str) -> timedelta:
    """Retry-After is seconds or a date. Anything else asks for no pause."""
    try:
        if retry_after.strip().isdecimal():
            pause = timedelta(seconds=int(retry_after))
        else:
            pause = parsedate_to_datetime(retry_after) - datetime.now(timezone.utc)
    except (OverflowError, TypeError, ValueError):
        return timedelta(0)
    return min(max(pause, timedelta(0)), timedelta(days=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+", metavar="URL", help="a device to poll")
    parser.add_argument("--replica", action="append", metavar="HOST:PORT", help="Quotaline; repeatable")
    parser.add_argument("--workers", type=int, default=4, help="for each device (default: 4)")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")

    replicas = [
        RateLimiterServiceStub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
        for address in arguments.replica or ["127.0.0.1:8081"]
    ]
    workers = [Worker(url, replicas, n) for url in arguments.urls for n in range(arguments.workers)]
    threads = [Thread(target=worker.run, daemon=True) for worker in workers]
    with contextlib.suppress(KeyboardInterrupt):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


if __name__ == "__main__":
    main()
