"""A Flower app. Each site reads the .npz file that `shard` names in its --node-config."""

import numpy as np
from flwr.serverapp import ServerApp

import fastlrmr as lr


def load_shard(context):
    with np.load(context.node_config["shard"]) as file:
        return file["A"], file["Y"]


client_app = lr.flower.create_client_app(load_shard)
server_app = ServerApp()


@server_app.main()
def run_server(grid, context):
    options = {name.replace("-", "_"): value for name, value in context.run_config.items()}
    lr.flower.create_server_app(**options)(grid, context)
