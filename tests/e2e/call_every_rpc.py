"""Calls every RPC with no secret and with a wrong one. Succeeds if each call is turned away.

Arguments: MEMBER=ADDRESS for each member of the run.
"""

import sys
from importlib import import_module

import grpc

for member, address in (argument.split("=") for argument in sys.argv[1:]):
    channel = grpc.insecure_channel(address)
    methods = [
        f"/{service.full_name}/{method.name}"
        for contract in (["host", "console"] if member == "host" else [member])
        for module in [import_module(f"ally_protos.v1.{contract}_pb2")]
        for service in module.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    ]
    assert methods
    for method in methods:
        for metadata in ([], [("ally-secret", "x" * 43)]):
            call = channel.unary_stream(method)(b"", metadata=metadata, timeout=10)
            assert call.code() == grpc.StatusCode.UNAUTHENTICATED, (method, call.code())
