"""A Flower `Grid` that calls each site's app in this process, with no state between messages."""

from collections import Counter
from itertools import count

import numpy as np
from flwr.app import Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity

import fastlrmr as lr

TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1  # as Flower's runtime does


class Killed(BaseException):
    """Ends the server at once."""


class MemoryGrid:
    """`intercept(grid, address, message, get_reply)` returns the reply, or None to lose it."""

    def __init__(self, directory, shards, intercept=None, **node_config):
        self.sites = {}
        self.message_counts = Counter()
        self._directory = directory
        self._intercept = intercept or (lambda grid, address, message, get_reply: get_reply())
        self._replies = {}
        self._message_ids = map(str, count())
        for index, shard in enumerate(shards):
            self.add_site(100 + index, shard, **node_config)

    def add_site(self, address, shard, **node_config):
        output_path = self._directory / "site{node}.npz"
        app = lr.flower.create_client_app(lambda context: shard, output_path=output_path)
        self.sites[address] = app, node_config

    def get_node_ids(self):
        return list(self.sites)

    def push_messages(self, messages):
        (message,) = messages
        address, message_id = message.metadata.dst_node_id, next(self._message_ids)
        self.message_counts[address] += 1
        if address in self.sites:
            app, node_config = self.sites[address]
            context = Context(1, address, node_config, RecordDict(), {})
            reply = self._intercept(self, address, message, lambda: app(message, context))
            self._replies[message_id] = reply
        return [message_id]

    def pull_messages(self, message_ids):
        replies = [self._replies.pop(message_id, None) for message_id in message_ids]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return [reply for reply in replies if reply is not None]

    def run_server(self, node_count=5, timeout=0.05, **options):
        """Return the arrays of the server's file."""
        path = self._directory / "result.npz"
        app = lr.flower.create_server_app(node_count, path, timeout=timeout, **options)
        app(self, Context(1, 0, {}, RecordDict(), {}))
        return self.read_result("result")

    def read_result(self, name):
        with np.load(self._directory / f"{name}.npz") as file:
            return dict(file, X=file["U"] @ file["B"])
