"""Prints a Perfetto trace as JSON, by way of the official schema. Fails on any field that it lacks."""

import json
import sys

from google.protobuf import json_format
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace


def main(path: str) -> None:
    with open(path, "rb") as file:
        trace = Trace.FromString(file.read())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    if trace.ByteSize() != size:
        sys.exit("the trace has fields that the schema does not know")
    json.dump(json_format.MessageToDict(trace, preserving_proto_field_name=True), sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
