"""Compares the FileDescriptorSet in the file argv[1] with flyteidl's. Prints each difference, then a count."""
import importlib
import sys
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool

for module in ["core.dynamic_job", "core.errors", "service.admin", "service.auth", "service.signal"]:
    importlib.import_module(f"flyteidl.{module}_pb2")

theirs, ours = descriptor_pool.Default(), descriptor_pool.DescriptorPool()
files = descriptor_pb2.FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes()).file
for file in files:
    ours.Add(file)


def facts(field):
    kind, oneof = field.message_type or field.enum_type, field.containing_oneof
    values = field.enum_type and {value.name: value.number for value in field.enum_type.values}
    return field.number, field.type, field.is_repeated, field.json_name, kind and kind.full_name, bool(oneof), values


def messages(descriptors):
    for message in descriptors:
        yield message
        yield from messages(message.nested_types)


def reachable(message, seen):
    if message and message.full_name not in seen:
        seen.add(message.full_name)
        for field in message.fields:
            reachable(field.message_type, seen)
    return seen


# A field missing from these would be dropped from a value on its way between two tasks.
whole = reachable(theirs.FindMessageTypeByName("flyteidl.core.Literal"), set())
compared = 0
for file in (file for file in files if file.package.startswith("flyteidl")):
    for message in messages(ours.FindFileByName(file.name).message_types_by_name.values()):
        real = theirs.FindMessageTypeByName(message.full_name).fields_by_name
        for field in message.fields:
            compared += 1
            if field.name not in real or facts(field) != facts(real[field.name]):
                print(f"{field.full_name} differs")
        if message.full_name in whole and len(real) != len(message.fields):
            print(f"{message.full_name} lacks a field")
    for service in ours.FindFileByName(file.name).services_by_name.values():
        for method in service.methods:
            real = theirs.FindMethodByName(method.full_name)
            if (method.input_type.full_name, method.output_type.full_name) != (real.input_type.full_name, real.output_type.full_name):
                print(f"{method.full_name} differs")
print(compared)
