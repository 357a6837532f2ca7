"""Evaluates the alerts in the service itself, and reports each when it fires and when it ends."""

from __future__ import annotations

import logging
import socket
import threading
from datetime import datetime

from memwarden.engine.runtime import Runtime
from memwarden.interfaces.monitoring import limits
from memwarden.interfaces.monitoring.webhook import Webhook
from memwarden.model.alerts import Alert
from memwarden.model.errors import MemwardenError
from memwarden.model.times import system_clock
from memwarden.operations.admin import metrics

log = logging.getLogger("memwarden")


class Watcher:
    """Every worker of a service looks, so that its console knows what has risen, but only one `reports`."""

    def __init__(self, runtime: Runtime, *, reports: bool = True) -> None:
        self._runtime, self._reports = runtime, reports
        self._webhook = Webhook()
        self._labels = {"store": runtime.storage.keys.store_id, "instance": socket.gethostname()}
        self._firing: dict[Alert, datetime] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="memwarden-alerts", daemon=True)

    def look(self) -> None:
        try:
            firing = metrics.measure(self._runtime).alerts
        except Exception as error:  # noqa: BLE001 - logged, and raised as the alert store_unavailable
            cause = str(error) if isinstance(error, MemwardenError) else type(error).__name__
            log.error("The store could not be measured: %s", cause)
            firing = [*self._firing, *metrics.while_down(self._runtime).alerts]  # what cannot be seen has not ended
        if self._reports:
            self._report(firing)

    def _report(self, firing: list[Alert]) -> None:
        now = system_clock()
        for alert in firing:
            if alert not in self._firing:
                self._firing[alert] = now
                log.warning("%s", alert.summary, extra={"alert_name": alert.name, "alert_status": "firing"})
                self._webhook.add(alert, self._labels, now)
        for alert in [alert for alert in self._firing if alert not in firing]:
            log.info("The alert has ended.", extra={"alert_name": alert.name, "alert_status": "resolved"})
            self._webhook.add(alert, self._labels, self._firing.pop(alert), now)

    def _run(self) -> None:
        self._webhook.deliver()
        while not self._closing.wait(limits.LOOK_SECONDS):
            self.look()
            self._webhook.deliver()
        self._webhook.close()

    def start(self) -> None:
        self.look()  # before any request, so that the first rise has something to rise from
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(2 * limits.WEBHOOK_SECONDS)
