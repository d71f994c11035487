"""The protocol's messages, as far as the gateway reads or writes them.

They are built here, in a pool of their own, so no compiler is needed and they cannot collide with
a client's in one process. Only a field's number and type are on the wire: a map is a repeated
pair, and a `oneof` is its members.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "inference.GRPCInferenceService"

# Each field's name, with its number and its type. "[]" is repeated.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Live": {"live": (1, "bool")},
    "Ready": {"ready": (1, "bool")},
    "ServerMetadata": {
        "name": (1, "string"),
        "version": (2, "string"),
        "extensions": (3, "string[]"),
    },
    "ModelQuestion": {"name": (1, "string"), "version": (2, "string")},
    "ModelMetadata": {
        "name": (1, "string"),
        "versions": (2, "string[]"),
        "platform": (3, "string"),
        "inputs": (4, "Tensor[]"),
        "outputs": (5, "Tensor[]"),
    },
    "InferRequest": {
        "model_name": (1, "string"),
        "model_version": (2, "string"),
        "id": (3, "string"),
        "parameters": (4, "Parameter[]"),
        "inputs": (5, "Tensor[]"),
        "outputs": (6, "RequestedOutput[]"),
        "raw_input_contents": (7, "bytes[]"),
    },
    "InferResponse": {
        "model_name": (1, "string"),
        "model_version": (2, "string"),
        "id": (3, "string"),
        "parameters": (4, "Parameter[]"),
        "outputs": (5, "Tensor[]"),
        "raw_output_contents": (6, "bytes[]"),
    },
    "Tensor": {
        "name": (1, "string"),
        "datatype": (2, "string"),
        "shape": (3, "int64[]"),
        "contents": (5, "Contents"),
    },
    "Contents": {
        "bool_contents": (1, "bool[]"),
        "int_contents": (2, "int32[]"),
        "int64_contents": (3, "int64[]"),
        "uint_contents": (4, "uint32[]"),
        "uint64_contents": (5, "uint64[]"),
        "fp32_contents": (6, "float[]"),
        "fp64_contents": (7, "double[]"),
        "bytes_contents": (8, "bytes[]"),
    },
    "RequestedOutput": {"name": (1, "string"), "parameters": (2, "Parameter[]")},
    "Parameter": {"key": (1, "string"), "value": (2, "Value")},
    "Value": {
        "bool_param": (1, "bool"),
        "int64_param": (2, "int64"),
        "string_param": (3, "string"),
        "double_param": (4, "double"),
        "uint64_param": (5, "uint64"),
    },
    "ConfigResponse": {"config": (1, "Config")},
    "Config": {
        "name": (1, "string"),
        "platform": (2, "string"),
        "max_batch_size": (4, "int32"),
        "input": (5, "ConfigInput[]"),
        "output": (6, "ConfigOutput[]"),
        "dynamic_batching": (11, "DynamicBatching"),
    },
    "ConfigInput": {
        "name": (1, "string"),
        "data_type": (2, "DataType"),
        "dims": (4, "int64[]"),
        "optional": (8, "bool"),
    },
    "ConfigOutput": {"name": (1, "string"), "data_type": (2, "DataType"), "dims": (3, "int64[]")},
    "DynamicBatching": {"preferred_batch_size": (1, "int32[]")},
    "StatisticsResponse": {"model_stats": (1, "Statistics[]")},
    "Statistics": {
        "name": (1, "string"),
        "version": (2, "string"),
        "last_inference": (3, "uint64"),
        "inference_count": (4, "uint64"),
        "execution_count": (5, "uint64"),
        "inference_stats": (6, "Stages"),
    },
    "Stages": {
        "success": (1, "Duration"),
        "fail": (2, "Duration"),
        "queue": (3, "Duration"),
        "compute_input": (4, "Duration"),
        "compute_infer": (5, "Duration"),
        "compute_output": (6, "Duration"),
        "cache_hit": (7, "Duration"),
        "cache_miss": (8, "Duration"),
    },
    "Duration": {"count": (1, "uint64"), "ns": (2, "uint64")},
}
_DATA_TYPES = "INVALID BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 STRING"


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="gateway.proto", syntax="proto3")
    data_types = file.enum_type.add(name="DataType")
    for number, name in enumerate(_DATA_TYPES.split()):
        data_types.value.add(name=f"TYPE_{name}", number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, (number, spelt) in fields.items():
            kind = spelt.removesuffix("[]")
            label = "LABEL_OPTIONAL" if kind == spelt else "LABEL_REPEATED"
            typed = {"type": f"TYPE_{kind.upper()}"} if kind.islower() else {"type_name": kind}
            message.field.add(name=field, number=number, label=label, **typed)
    built = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {n: message_factory.GetMessageClass(d) for n, d in built.message_types_by_name.items()}


MESSAGES = _build()
"""Each one's class, by its name here."""
