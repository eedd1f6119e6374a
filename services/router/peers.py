"""The services that the router calls."""

from ally_protos.v1.bridge_pb2_grpc import BridgeStub
from ally_protos.v1.checkpoints_pb2_grpc import CheckpointsStub
from ally_protos.v1.cli_manager_pb2_grpc import CliManagerStub
from ally_protos.v1.host_pb2_grpc import HostStub
from ally_protos.v1.lanes_pb2_grpc import LanesStub
from ally_protos.v1.project_ops_pb2_grpc import ProjectOpsStub

from ..common.peer import Peer
from ..common.run import Run


class Peers:
    def __init__(self, run: Run) -> None:
        self.bridge = Peer(run, "bridge", BridgeStub)
        self.checkpoints = Peer(run, "project_ops", CheckpointsStub)
        self.cli_manager = Peer(run, "cli_manager", CliManagerStub)
        self.host = Peer(run, "host", HostStub)
        self.lanes = Peer(run, "lanes", LanesStub)
        self.project_ops = Peer(run, "project_ops", ProjectOpsStub)
