"""The state that the sections of one benchmark run share."""

from contextlib import asynccontextmanager

from bench.gateways import GatewayProcess
from bench.launch_commands import DISPLAY_NAMES, BenchmarkError
from bench.payloads import STEP_MARKER
from bench.report import Report

_LEAK_SAMPLE_COUNT = 15  # planted values to check at each end of a conversation


class BenchmarkContext:
    def __init__(self, options, client):
        self.options = options
        self.client = client
        self.report = Report()
        self.upstream = GatewayProcess("direct", client, options)  # the mock, timed as if it were a gateway
        self.large_record_directory = None  # the home directory that the section `scale` filled
        self._gateways = {}

    def has_started(self, key):
        return key in self._gateways and self._gateways[key].startup_seconds is not None

    async def start_gateways(self, keys=DISPLAY_NAMES):
        """Return the selected gateways among `keys` that are running. Each is started once, on first use."""
        selected_keys = [key for key in keys if key in self.options.subjects]
        for key in selected_keys:
            if key in self._gateways:
                continue
            gateway = GatewayProcess(key, self.client, self.options, self.upstream.url)
            self._gateways[key] = gateway
            try:
                await gateway.start_process()
            except BenchmarkError as error:
                self.report.add_failure(gateway.name, error)
        return [self._gateways[key] for key in selected_keys if self.has_started(key)]

    @asynccontextmanager
    async def start_separate_foldline(self, **process_options):
        """Run a Foldline process that no other section uses."""
        gateway = GatewayProcess("foldline", self.client, self.options, self.upstream.url, **process_options)
        try:
            await gateway.start_process()
            yield gateway
        finally:
            gateway.stop_process()

    async def fetch_last_upstream_body(self):
        async with self.client.get(f"{self.upstream.url}/last") as response:
            return await response.read()

    async def await_measurement(self, gateway, measurement):
        """Return the result of `measurement`, or None if a peer fails it. Foldline's failure ends the section."""
        try:
            return await measurement
        except BenchmarkError as error:
            if gateway.key in ("foldline", "direct"):
                raise
            self.report.add_failure(gateway.name, error)
            return None

    async def check_upstream_body(self, gateway, conversation):
        """Count the oldest and newest planted values that reached the upstream. Call this directly after a turn."""
        body = await self.fetch_last_upstream_body()
        values = {*conversation.planted_values[:_LEAK_SAMPLE_COUNT], *conversation.planted_values[-_LEAK_SAMPLE_COUNT:]}
        leaked_count = sum(value in body for value in values)
        if gateway.key == "foldline":
            if leaked_count:
                raise BenchmarkError(f"Foldline sent {leaked_count} planted values unmasked")
            if body.count(STEP_MARKER.encode()) <= conversation.round_count:
                raise BenchmarkError(f"Foldline did not send all {conversation.round_count} tool rounds")
        if gateway is not self.upstream:
            self.report.add_leak_check(gateway.name, len(values), leaked_count)

    def stop_processes(self):
        for gateway in [*self._gateways.values(), self.upstream]:
            gateway.stop_process()
